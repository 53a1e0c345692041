"""Turns a formula into a C function that a scan can call through a pointer.

A formula is written once, as `formula(a, b, params)` over two arrays of one length. Sparse vectors reach it laid out
over the union of their features; bits reach a formula of their own as bytes. Every kernel has the signature

    float64(void* a_values, int64* a_features, int64 a_len,
            void* b_values, int64* b_features, int64 b_len, float64* params)
"""

import functools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import cfunc, njit, types
from numba.np.numpy_support import carray

from nearflow.metrics.arithmetic import STACK_VALUES, emitted, inlined, on_stack
from nearflow.vectors import Array, Kind, Sparse, Vectors

Formula: TypeAlias = Callable[[Array, Array, Any], float]

_VECTOR = (types.voidptr, types.CPointer(types.int64), types.int64)
SIGNATURE = types.float64(*_VECTOR, *_VECTOR, types.CPointer(types.float64))
_WORTH_A_COPY = 64  # Uses of each row.
_BLOCK_BYTES = 24_000  # Of B, which stays in the nearest cache while all of A passes over it.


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
        x, y, size = carray(a, a_len, element), carray(b, b_len, element), a_len + b_len
        room = carray(on_stack(), (2, size)) if 2 * size <= STACK_VALUES else np.empty((2, size))
        size = _over_union(x, a_features, y, b_features, room)
        return formula(room[0, :size], room[1, :size], params) + 0.0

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
def _over_union(a: Array, a_features: Any, b: Array, b_features: Any, both: Array) -> int:
    """Lay two sparse vectors out side by side, and return the length."""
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
    return size


def dtype_of(vectors: Vectors) -> np.dtype[Any]:
    return (vectors.values if isinstance(vectors, Sparse) else vectors).dtype


def all_pairs(kernel: Kernel, a: Vectors, b: Vectors) -> Array | None:
    """The distance from each row of `a` to each row of `b`, which have the kernel's kind and dtype. None at a NaN."""
    distances = np.empty((len(a), len(b)))
    reused = min(len(a), len(b)) >= _WORTH_A_COPY
    (a_rows, _a_alive), (b_rows, b_alive) = _addresses(a, reused), _addresses(b, reused)
    block = max(8, _BLOCK_BYTES * len(b) // max(b_alive[0].nbytes, 1))
    return distances if _fill(distances, kernel.address, a_rows, b_rows, kernel.params.ctypes.data, block) else None


def columns(kernel: Kernel, vectors: Vectors) -> Callable[[int], Array | None]:
    """What gives the distance from each row to row j, or None at a NaN."""
    located, params = _addresses(vectors, reused=False), kernel.params.ctypes.data

    def column(j: int) -> Array | None:
        rows, distances = located[0], np.empty((len(vectors), 1))
        return distances.ravel() if _fill(distances, kernel.address, rows, rows[j : j + 1], params, 1) else None

    return column


def aligned(matrix: Array) -> Array:
    """A copy whose rows start on cache lines, since a load across two of them costs double."""
    stride = -(-matrix.shape[1] * matrix.itemsize // 64) * 64
    raw = np.empty(len(matrix) * stride + 64, np.uint8)
    rows = raw[-raw.ctypes.data % 64 :][: len(matrix) * stride].reshape(-1, stride).view(matrix.dtype)
    rows[:, : matrix.shape[1]] = matrix
    return rows


def _addresses(vectors: Vectors, reused: bool) -> tuple[Array, list[Array]]:
    """Each row's three arguments to a kernel, and the arrays that they point into."""
    rows = np.zeros((len(vectors), 3), np.int64)
    if isinstance(vectors, Sparse):
        arrays = [np.ascontiguousarray(vectors.values), np.ascontiguousarray(vectors.features, np.int64)]
        starts, rows[:, 2] = vectors.offsets[:-1], np.diff(vectors.offsets)
    else:
        arrays = [aligned(vectors) if reused else np.ascontiguousarray(vectors)]
        starts, rows[:, 2] = np.arange(len(vectors)) * arrays[0].shape[1], vectors.shape[1]
    for column, array in enumerate(arrays):
        rows[:, column] = array.ctypes.data + starts * array.itemsize
    return rows, arrays


@emitted
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of its arguments."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        values = [builder.extract_value(args[1], n) for n in range(len(arguments))]
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.float64(types.int64, arguments), emit


@njit(cache=True, nogil=True)
def _fill(distances: Array, address: int, a: Array, b: Array, params: int, block: int) -> bool:
    for start in range(0, len(b), block):
        for i in range(len(a)):
            query = a[i, 0], a[i, 1], a[i, 2]
            for j in range(np.uint64(start), np.uint64(min(start + block, len(b)))):
                distance = call(address, (*query, b[j, 0], b[j, 1], b[j, 2], params))
                if math.isnan(distance):
                    return False
                distances[i, j] = distance
    return True
