"""Turns a formula into a C function that a scan can call through a pointer.

A formula is written once, as `formula(a, b, params)` over two arrays of one length. Sparse vectors reach it laid out
over the union of their features; bits reach a formula of their own as bytes. Every kernel has the signature

    float64(void* a_values, int64* a_features, int64 a_len,
            void* b_values, int64* b_features, int64 b_len, float64* params)
"""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import carray, cfunc, njit, types
from numba.extending import intrinsic

from nearflow.metrics.arithmetic import inlined
from nearflow.vectors import Array, Kind, Sparse, Vectors

Formula: TypeAlias = Callable[[Array, Array, Any], float]

_VECTOR = (types.voidptr, types.CPointer(types.int64), types.int64)
SIGNATURE = types.float64(*_VECTOR, *_VECTOR, types.CPointer(types.float64))
_BLOCK_BYTES = 2**17  # Of B, which stays in cache while all of A passes over it.


@dataclass(frozen=True, slots=True)
class Kernel:
    """The distance from query a to item b. It is never −0.0, and NaN only where a custom metric failed."""

    address: int
    params: Array  # float64


def compiled(formula: Formula, kind: Kind, dtype: Any, *, cache: bool = True) -> int:
    """The address of a formula's kernel, which is compiled or loaded on first use and lives as long as the process."""
    return int(_compiled(formula, kind, "uint8" if kind == "bits" else np.dtype(dtype).name, cache).address)


@functools.cache
def _compiled(formula: Formula, kind: Kind, dtype: str, cache: bool) -> Any:
    element = np.dtype(dtype).type

    def whole(a: Any, _: Any, a_len: int, b: Any, __: Any, b_len: int, params: Any) -> float:
        return formula(carray(a, a_len, element), carray(b, b_len, element), params) + 0.0

    def sparse(a: Any, a_features: Any, a_len: int, b: Any, b_features: Any, b_len: int, params: Any) -> float:
        x, y = _over_union(carray(a, a_len, element), a_features, carray(b, b_len, element), b_features)
        return formula(x, y, params) + 0.0

    entry = sparse if kind == "sparse" else whole
    if cache:
        # Numba names a cache file after the function, and notices changes to this file only. A file for each kernel
        # also keeps processes that compile different ones at once from overwriting each other's.
        entry.__qualname__ = f"{formula.__name__}_{kind}_{dtype}_{_digest():08x}"
    return cfunc(SIGNATURE, cache=cache, error_model="numpy")(entry)


@functools.cache
def _digest() -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


@inlined
def _over_union(a: Array, a_features: Any, b: Array, b_features: Any) -> tuple[Array, Array]:
    both = np.empty((2, len(a) + len(b)))
    i = j = size = 0
    while i < len(a) and j < len(b):
        in_a, in_b = a_features[i] <= b_features[j], b_features[j] <= a_features[i]
        both[0, size], both[1, size] = a[i] * in_a, b[j] * in_b
        i, j, size = i + in_a, j + in_b, size + 1
    for rest in range(i, len(a)):
        both[0, size], both[1, size] = a[rest], 0.0
        size += 1
    for rest in range(j, len(b)):
        both[0, size], both[1, size] = 0.0, b[rest]
        size += 1
    return both[0, :size], both[1, :size]


def dtype_of(vectors: Vectors) -> np.dtype[Any]:
    return (vectors.values if isinstance(vectors, Sparse) else vectors).dtype


def all_pairs(kernel: Kernel, a: Vectors, b: Vectors) -> Array:
    """The kernel's distance from each row of `a` to each row of `b`, which have its kind and dtype."""
    distances = np.empty((len(a), len(b)))
    (a_rows, _a_alive), (b_rows, b_alive) = _addresses(a), _addresses(b)
    block = max(1, _BLOCK_BYTES * len(b) // max(b_alive[0].nbytes, 1))
    _fill(distances, kernel.address, a_rows, b_rows, kernel.params.ctypes.data, block)
    return distances


def _addresses(vectors: Vectors) -> tuple[Array, list[Array]]:
    """Each row's three arguments to a kernel, and the arrays that they point into."""
    rows = np.zeros((len(vectors), 3), np.int64)
    if isinstance(vectors, Sparse):
        arrays = [np.ascontiguousarray(vectors.values), np.ascontiguousarray(vectors.features, np.int64)]
        starts, rows[:, 2] = vectors.offsets[:-1], np.diff(vectors.offsets)
    else:
        arrays = [np.ascontiguousarray(vectors)]
        starts, rows[:, 2] = np.arange(len(vectors)) * vectors.shape[1], vectors.shape[1]
    for column, array in enumerate(arrays):
        rows[:, column] = array.ctypes.data + starts * array.itemsize
    return rows, arrays


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of its arguments."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        values = [builder.extract_value(args[1], n) for n in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.float64(types.int64, arguments), emit


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _fill(distances: Array, address: int, a: Array, b: Array, params: int, block: int) -> None:
    for start in range(0, len(b), block):
        for i in range(len(a)):
            for j in range(start, min(start + block, len(b))):
                distances[i, j] = call(address, (a[i, 0], a[i, 1], a[i, 2], b[j, 0], b[j, 1], b[j, 2], params))
