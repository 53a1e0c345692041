"""Arrays that grow and shrink without ever being held twice."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from nearflow.vectors import Array

_PIECE = 2**21  # A huge page.
_OVERREAD = 64  # A SIMD load may run this far past the last entry.


def lengthened(array: Array, length: int, fill: Any = 0) -> Array:
    """The array if it has at least `length` entries, else a copy with these and an eighth more."""
    if len(array) >= length:
        return array
    longer = np.empty((length + length // 8 + 16, *array.shape[1:]), array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer


class Paged:
    """A bulky array on pages of its own. Those never written cost no memory, so spare room is free.

    A view of `array` is good only until the next `reserve` or `trim`.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._entry_bytes = math.prod(shape) * self._dtype.itemsize
        self._map(0)

    def reserve(self, length: int, used: int) -> None:
        """Make room for `length` entries, keeping the first `used`."""
        if length <= len(self.array):
            return
        old, end = self._pages, used * self._entry_bytes
        self._map(length + length // 2)
        source, target = np.frombuffer(old, np.uint8, end), np.frombuffer(self._pages, np.uint8, end)
        for start in range(0, end, _PIECE):
            target[start : start + _PIECE] = source[start : start + _PIECE]
            old.madvise(mmap.MADV_DONTNEED, start, _PIECE)

    def trim(self, length: int) -> None:
        """Give back the memory of all but the first `length` entries."""
        start = -(-length * self._entry_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        if start < len(self._pages):
            self._pages.madvise(mmap.MADV_DONTNEED, start)

    def _map(self, length: int) -> None:
        size = length * self._entry_bytes + _OVERREAD
        self._pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if size >= 4 * _PIECE:
            with suppress(AttributeError, OSError):  # Huge pages speed up scattered reads, where the system has them.
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.array: Array = np.ndarray((length, *self._shape), self._dtype, self._pages)
        self.address: int = self.array.ctypes.data
