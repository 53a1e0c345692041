"""The vectors themselves, by row number, in the form that a metric's kernel reads."""

from typing import Any, NamedTuple

import numpy as np

from nearflow.index.machine.memory import Paged, lengthened
from nearflow.vectors import Array, Sparse, Vectors, offsets_of, spans

_COPY_BYTES = 2**22


class Operand(NamedTuple):
    """Where compiled code finds vectors. Whoever makes one keeps the arrays alive."""

    values: int  # An address, as are the next three, which are 0 unless the vectors are sparse.
    features: int
    starts: int
    ends: int
    width: int  # Values in a vector, unless sparse.
    itemsize: int


class DenseStorage:
    """Dense vectors or packed bits."""

    def __init__(self, width: int, dtype: Any) -> None:
        self._matrix = Paged((width,), dtype)
        self._width, self._dtype = width, np.dtype(dtype)
        self.row_bytes = width * self._dtype.itemsize

    def reserve(self, size: int, used: int) -> None:
        """Make room as the rows in use grow from `used` to `size`."""
        self._matrix.reserve(size, used)

    def put(self, rows: Array, vectors: Any) -> None:
        self._matrix.array[rows] = vectors

    def take(self, rows: Array) -> Vectors:
        return self._matrix.array.take(rows, axis=0)

    def release(self, rows: Array) -> None:
        """A row keeps its place until it is reused."""

    def compact(self, sources: Array, targets: Array, size: int) -> None:
        matrix, step = self._matrix.array, _COPY_BYTES // self.row_bytes + 1
        for start in range(0, len(sources), step):
            matrix[targets[start : start + step]] = matrix[sources[start : start + step]]
        self._matrix.trim(size)

    def operand(self) -> Operand:
        return Operand(self._matrix.address, 0, 0, 0, self._width, self._dtype.itemsize)

    def asked(self, vectors: Any) -> tuple[Vectors, Operand]:
        """Queries in the stored form."""
        matrix = np.ascontiguousarray(vectors, self._dtype)
        assert matrix.shape[1:] == (self._width,), f"queries of shape {matrix.shape} for rows of {self._width}"
        return matrix, Operand(matrix.ctypes.data, 0, 0, 0, self._width, self._dtype.itemsize)


class SparseStorage:
    """Entries are appended to one arena, which is packed in place once a fifth of it is garbage."""

    row_bytes = 256  # A guess, for sizing steps.

    def __init__(self, dtype: Any) -> None:
        self._dtype = np.dtype(dtype)
        self._values, self._features = Paged((), dtype), Paged((), np.int64)
        self._starts, self._ends = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._used = self._garbage = 0

    def reserve(self, size: int, used: int) -> None:
        self._starts, self._ends = lengthened(self._starts, size), lengthened(self._ends, size)

    def put(self, rows: Array, vectors: Any) -> None:
        first, last = int(vectors.offsets[0]), int(vectors.offsets[-1])
        end = self._used + last - first
        for arena, entries in (self._values, vectors.values), (self._features, vectors.features):
            arena.reserve(end, self._used)
            arena.array[self._used : end] = entries[first:last]
        offsets = vectors.offsets + (self._used - first)
        self._starts[rows], self._ends[rows], self._used = offsets[:-1], offsets[1:], end

    def take(self, rows: Array) -> Vectors:
        lengths = self._ends[rows] - self._starts[rows]
        entries = spans(self._starts[rows], lengths)
        return Sparse(offsets_of(lengths), self._features.array[entries], self._values.array[entries])

    def release(self, rows: Array) -> None:
        self._garbage += int((self._ends[rows] - self._starts[rows]).sum())
        self._ends[rows] = self._starts[rows] = 0
        if self._garbage > self._used // 5 + 4096:
            self._pack()

    def _pack(self) -> None:
        """Rows move down in the order in which they lie, so none overwrites one that has yet to move."""
        order = np.argsort(self._starts)
        starts, lengths = self._starts[order], (self._ends - self._starts)[order]
        offsets, step = offsets_of(lengths), len(order) // 16 + 1
        for first in range(0, len(order), step):
            entries = spans(starts[first : first + step], lengths[first : first + step])
            for arena in self._values, self._features:
                arena.array[offsets[first] : offsets[first] + len(entries)] = arena.array[entries]
        self._starts[order], self._ends[order] = offsets[:-1], offsets[1:]
        self._used, self._garbage = int(offsets[-1]), 0
        self._values.trim(self._used)
        self._features.trim(self._used)

    def compact(self, sources: Array, targets: Array, size: int) -> None:
        self._starts[targets], self._ends[targets] = self._starts[sources], self._ends[sources]
        self._starts, self._ends = self._starts[:size].copy(), self._ends[:size].copy()

    def operand(self) -> Operand:
        bounds = self._starts.ctypes.data, self._ends.ctypes.data
        return Operand(self._values.address, self._features.address, *bounds, 0, self._dtype.itemsize)

    def asked(self, vectors: Any) -> tuple[Vectors, Operand]:
        offsets, features = (np.ascontiguousarray(part, np.int64) for part in (vectors.offsets, vectors.features))
        values, starts = np.ascontiguousarray(vectors.values, self._dtype), offsets.ctypes.data
        where = Operand(values.ctypes.data, features.ctypes.data, starts, starts + 8, 0, self._dtype.itemsize)
        return Sparse(offsets, features, values), where
