"""Scalar operations that LLVM can turn into SIMD, for the loops of the formulas.

No formula uses `fastmath`. Only `plus` may be reordered, so each term is plain IEEE arithmetic, and the order of a sum
depends on nothing but its length and the CPU.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from nearflow.vectors import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])
STACK_VALUES = 4096
_REAL = types.float64
_LN2 = math.log(2)


def inlined(function: _Function) -> _Function:
    """Let compiled code call a function. Unlike a dispatcher, it can be closed over and still hit the disk cache."""
    register_jitable(forceinline=True, error_model="numpy")(function)
    return function


def emitted(definition: Callable[..., Any]) -> Callable[..., Any]:
    """An operation written in LLVM's own terms. Its first parameter is Numba's, and callers leave it out."""
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return operation


def _llvm(builder: ir.IRBuilder, name: str, args: Any, flags: tuple[str, ...] = ()) -> ir.Value:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=flags)


@emitted
def plus(_: Any, total: Any, term: Any) -> Any:
    """total + term, in a sum that may be split over lanes."""
    return _REAL(_REAL, _REAL), lambda _, builder, __, args: builder.fadd(*args, flags=("reassoc",))


@emitted
def larger(_: Any, x: Any, y: Any) -> Any:
    """The greater of two numbers, neither of them NaN."""
    return _REAL(_REAL, _REAL), lambda _, builder, __, args: _llvm(builder, "llvm.maxnum.f64", args, ("nnan", "nsz"))


@emitted
def _multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    return _REAL(_REAL, _REAL, _REAL), lambda _, builder, __, args: _llvm(builder, "llvm.fmuladd.f64", args)


def multiply_add_lanes(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    return _llvm(builder, f"llvm.fmuladd.v{x.type.count}f64", [x, y, z])


def _polynomial(coefficients: list[float]) -> Any:
    """Horner's rule, unrolled: a loop within a loop would not be vectorized. The constant term comes first."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        value, *rest = map(ir.DoubleType(), reversed(coefficients))
        for coefficient in rest:
            value = _llvm(builder, "llvm.fmuladd.f64", [value, args[0], coefficient])
        return value

    return emitted(lambda _, x: (_REAL(_REAL), emit))


_atanh_series = _polynomial([2 / (2 * n + 1) for n in range(11)])  # Good to 2e-17 for |s| <= 1/5.
_exp_series = _polynomial([1 / math.factorial(n) for n in range(14)])  # Good to 5e-18 for |r| <= ln(2)/2.


@emitted
def _bits(_: Any, x: Any) -> Any:
    return types.int64(_REAL), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(64))


@emitted
def _real(_: Any, bits: Any) -> Any:
    return _REAL(types.int64), lambda _, builder, __, args: builder.bitcast(args[0], ir.DoubleType())


@emitted
def popcount(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@emitted
def word_at(_: Any, octets: Any, index: Any) -> Any:
    """The index-th 64 bits of an array of bytes, however it is aligned."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        data = context.make_array(octets)(context, builder, args[0]).data
        return builder.load(builder.gep(builder.bitcast(data, ir.IntType(64).as_pointer()), [args[1]]), align=1)

    return types.uint64(octets, types.int64), emit


@emitted
def on_stack(_: Any) -> Any:
    """Room for `STACK_VALUES` float64 values until the calling function returns. It costs no allocation."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
        room = cgutils.alloca_once(builder, ir.DoubleType(), STACK_VALUES)
        room.align = 64
        return room

    return types.CPointer(_REAL)(), emit


@inlined
def wide(x: Any) -> Any:
    return np.float64(x)


@inlined
def peak(a: Array) -> float:
    """The greatest magnitude."""
    top = 0.0
    for i in range(len(a)):
        top = larger(top, abs(wide(a[i])))
    return top


@inlined
def unit(magnitude: float) -> float:
    """A power of two that brings a magnitude near 1 (a subnormal one to 2⁻⁵¹ or more), and so rounds nothing."""
    scale: float = _real(max(2046 - (_bits(magnitude) >> 52), 1) << 52)
    return scale


@inlined
def ordinary(total: float) -> bool:
    """Whether a sum lost nothing to overflow or underflow, and can be multiplied by another such."""
    return 1e-150 < total < 1e150


@inlined
def log_ratio(x: float, y: float) -> float:
    """ln(x / y) for positive normal numbers, and exactly 0 for equal ones.

    With x = 2ᵉ·m and m / y in [2/3, 3/2], it is e·ln 2 + 2·atanh((m − y) / (m + y)).
    """
    exponent = (_bits(x) - _bits(y) + (1 << 51)) >> 52
    m = _real(_bits(x) - (exponent << 52))
    s = (m - y) / (m + y)
    value: float = _multiply_add(wide(np.int32(exponent)), _LN2, s * _atanh_series(s * s))
    return value


@inlined
def decay(t: float) -> float:
    """exp(t) for t <= 0, but never less than exp(−700)."""
    t = larger(t, -700.0)
    halvings = np.rint(t * (1 / _LN2))
    rest = _multiply_add(halvings, -_LN2, t)
    value: float = _exp_series(rest) * _real((np.int32(halvings) + 1023) << 52)
    return value
