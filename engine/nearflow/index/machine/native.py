"""What compiled loops need and Numba has no words for: raw addresses, calls through them, and prefetching."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from nearflow.metrics.arithmetic import emitted

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
CACHE_LINE = 64

# Numba compiles a callee anew for each constant argument, and for each width of integer, unless it is cast like this.
int64: Any = np.int64
lowest_bit: Any = trailing_zeros

# The C library's, with addresses as integers.
realloc: Any = types.ExternalFunction("realloc", types.int64(types.int64, types.int64))
free: Any = types.ExternalFunction("free", types.void(types.int64))


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Emit a call to one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    call_named(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@emitted
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An address as a pointer to values of a NumPy type."""
    kind = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(types.int64, dtype), emit


@emitted
def address(_: Any, array: Any) -> Any:
    """Where an array starts."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, I64)

    return types.int64(array), emit


@emitted
def call(_: Any, function: Any, result: Any, arguments: Any) -> Any:
    """Call the C function at an address, with a tuple of 64-bit integers or addresses. `result` is a type or None."""
    returned = types.none if result == types.none else result.instance_type

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        values = cgutils.unpack_tuple(builder, args[2])
        kind = ir.FunctionType(context.get_value_type(returned), [I64] * len(values))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return returned(types.int64, result, arguments), emit


@emitted
def prefetch(_: Any, address: Any) -> Any:
    """Start fetching a cache line. A wrong address does no harm."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(args[0], I8.as_pointer()))

    return types.void(types.int64), emit
