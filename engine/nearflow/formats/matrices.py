"""Files that hold just a matrix, an event a row."""

import os
import tokenize
from collections.abc import Callable
from typing import IO

import numpy as np
from xxhash import xxh3_64

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Part
from nearflow.errors import NearflowError
from nearflow.formats.reader import Mark
from nearflow.vectors import Array


class Matrix:
    """Reads a matrix through `rows(start, stop)`."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, rows: Callable[[int, int], Array], hashed: bool
    ) -> None:
        if dtype.kind not in "biuf":
            raise NearflowError(f"{name} holds values of type {dtype}; expected numbers")
        if len(shape) != 2 or min(shape) < 0:
            raise NearflowError(f"{name} holds an array of shape {shape}; expected a matrix, with a vector in each row")
        if shape[0] and not 0 < shape[1] <= limits.DENSE_VALUES:
            raise NearflowError(f"{name} has rows of {shape[1]:,} values; the limit is 1 to {limits.DENSE_VALUES:,}")
        self._rows = rows
        self._count = shape[0]
        self._most = CHUNK_BYTES // (shape[1] * dtype.itemsize or 1) or 1
        self._done = 0
        self._hash = xxh3_64(f"{dtype.kind}{dtype.itemsize}x{shape[1]}".encode()) if hashed else None

    @property
    def ended(self) -> bool:
        return self._done == self._count

    def read(self, limit: int, wait: float) -> Part | None:
        if self.ended:
            return None
        start, self._done = self._done, min(self._done + min(limit, self._most), self._count)
        rows = self._rows(start, self._done)
        rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))
        if self._hash:
            self._hash.update(rows.data)
        return Part(vectors=rows, lines=range(start + 1, self._done + 1))

    def mark(self) -> Mark:
        return Mark(self._done, self._done + 1, self._hash.intdigest() if self._hash else 0)

    def resume(self, mark: Mark) -> bool:
        while self._done < mark.position and self.read(mark.position - self._done, 0):
            pass
        return self.mark() == mark

    def progress(self) -> float:
        return self._done / (self._count or 1)


def _fill(array: Array, file: IO[bytes], offset: int, name: str) -> Array:
    """Read into an array. A memory map would keep the whole file resident, and crash if the file were cut."""
    if os.preadv(file.fileno(), [array.data], offset) < array.nbytes:
        raise NearflowError(f"{name} is cut short")
    return array


def npy(file: IO[bytes], name: str, hashed: bool) -> Matrix:
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = header(file)
    except (ValueError, tokenize.TokenError) as fault:
        raise NearflowError(f"{name} is not a valid .npy file: {str(fault).splitlines()[0]}") from None
    first = file.tell()

    def rows(start: int, stop: int) -> Array:
        if not by_columns:
            offset = first + start * shape[1] * dtype.itemsize
            return _fill(np.empty((stop - start, shape[1]), dtype), file, offset, name)
        columns = np.empty((shape[1], stop - start), dtype)
        for number, column in enumerate(columns):
            _fill(column, file, first + (number * shape[0] + start) * dtype.itemsize, name)
        return columns.T

    matrix = Matrix(name, shape, dtype, rows, hashed)
    if os.fstat(file.fileno()).st_size < first + shape[0] * shape[1] * dtype.itemsize:
        raise NearflowError(f"{name} is cut short: it does not hold the {shape[0]:,} rows that its header names")
    return matrix
