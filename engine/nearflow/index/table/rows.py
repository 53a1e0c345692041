"""The table of rows: each one's vector, lifetime, space and radius, and which row numbers are free."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearflow.index.machine.memory import lengthened
from nearflow.index.queries import NEVER
from nearflow.index.table.spaces import Spaces
from nearflow.index.table.storage import DenseStorage, SparseStorage
from nearflow.vectors import Array, Kind, Vectors

_NO_ROWS = np.zeros(0, np.int64)


class Rows:
    """A freed row has place -1, and keeps its `born` and `died` until its number is reused."""

    def __init__(self, kind: Kind, dim: int | None, dtype: Any, standing: bool) -> None:
        self.storage: DenseStorage | SparseStorage
        if kind == "sparse":
            self.storage = SparseStorage(dtype)
        else:
            assert dim is not None, "only sparse vectors have no size"
            self.storage = DenseStorage(-(-dim // 8), np.uint8) if kind == "bits" else DenseStorage(dim, dtype)
        self.codes: DenseStorage | None = None  # What a screen keeps by row number, so that it moves with the rows.
        self.spaces = Spaces()
        self.standing = standing
        self.born, self.died = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.places = np.zeros(0, np.int32)
        self.radii = np.zeros(0)  # Stays empty unless the rows are standing queries.
        self.size = 0  # Every row number is below this.
        self.dying = _NO_ROWS  # Killed and not yet freed.
        self._free = _NO_ROWS

    def __len__(self) -> int:
        return self.size - len(self._free)

    def add(self, vectors: Vectors, born: Array, spaces: Array | None, radii: Array | None) -> Array:
        count, used = len(vectors), self.size
        rows, self._free = self._free[:count].copy(), self._free[count:]
        if len(rows) < count:
            self.size += count - len(rows)
            rows = np.concatenate([rows, np.arange(used, self.size)])
            self.born, self.died = lengthened(self.born, self.size), lengthened(self.died, self.size)
            self.places = lengthened(self.places, self.size, -1)
        for storage in filter(None, (self.storage, self.codes)):
            storage.reserve(self.size, used)
        self.storage.put(rows, vectors)
        self.born[rows], self.died[rows], self.places[rows] = born, NEVER, self.spaces.enter(spaces, count)
        if self.standing:
            self.radii = lengthened(self.radii, self.size)
            self.radii[rows] = np.inf if radii is None else radii
        return rows

    def kill(self, rows: Array, died: Array | int) -> None:
        """A row that is killed twice dies at the earlier time."""
        living = rows[self.died[rows] == NEVER]
        np.minimum.at(self.died, rows, died)
        newly = living[self.died[living] != NEVER]
        self.dying = np.concatenate([self.dying, np.unique(newly) if len(newly) > 1 else newly])

    def dead(self, before: int) -> Array:
        """Take the rows that died by then off the list of the dying. They must be freed next."""
        due = self.died[self.dying] <= before
        dead, self.dying = self.dying[due], self.dying[~due]
        return dead

    def free(self, rows: Array) -> None:
        self.spaces.leave(self.places[rows])
        self.storage.release(rows)
        self.places[rows] = -1
        self._free = np.concatenate([self._free, rows])

    def wasteful(self) -> bool:
        """Whether there are more free rows than the next few batches would take."""
        return len(self._free) > len(self) // 8 + min(4096, 2**24 // self.storage.row_bytes)

    def compact(self) -> Array:
        """Move the last rows into the gaps, and return each row's former number."""
        size = len(self)
        targets, sources = self._free[self._free < size], size + np.flatnonzero(self.places[size : self.size] >= 0)
        old = np.arange(size)
        old[targets] = sources
        for storage in filter(None, (self.storage, self.codes)):
            storage.compact(sources, targets, size)
        self.born, self.died, self.places = self.born[old], self.died[old], self.places[old]
        if self.standing:
            self.radii = self.radii[old]
        moved = self.dying >= size
        self.dying[moved] = targets[np.searchsorted(sources, self.dying[moved])]
        self.size, self._free = size, _NO_ROWS
        return old

    def radii_of(self, rows: Array) -> Array | None:
        return self.radii[rows] if self.standing else None

    def in_steps(self, rows: Array) -> Iterator[Array]:
        """The rows in runs whose vectors make a small copy."""
        step = min(2**22 // self.storage.row_bytes + 1, 2**14)
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def held(self) -> Array:
        """The numbers of all rows that are not free."""
        return np.flatnonzero(self.places[: self.size] >= 0)
