"""Find an item's row from its born, at 12 bytes an item."""

import numpy as np

from nearflow.index import Index
from nearflow.index.machine.memory import lengthened
from nearflow.vectors import Array


class Births:
    """The row of each born, by binary search. Entries outlive their rows, so the index has the last word."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._born, self._rows = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self._count = self._dead = 0
        self._sorted = True

    def add(self, born: Array, rows: Array, in_order: bool) -> None:
        start, self._count = self._count, self._count + len(born)
        self._born, self._rows = lengthened(self._born, self._count, 0), lengthened(self._rows, self._count, 0)
        self._born[start : self._count], self._rows[start : self._count] = born, rows
        self._sorted &= in_order

    def find(self, born: Array) -> tuple[Array, Array]:
        """Which of these borns, all alive until lately, are here; and the rows of those."""
        if not self._count:
            return np.zeros(len(born), bool), np.zeros(0, np.int64)
        if not self._sorted:
            self._keep(self._born[: self._count].argsort())
            self._sorted = True
        places = self._born[: self._count - 1].searchsorted(born)
        here = self._born[places] == born
        return here, self._rows[places[here]].astype(np.int64)

    def note_deaths(self, count: int) -> None:
        self._dead += count

    def reclaim(self, before: int, old: Array | None) -> None:
        rows = self._rows[: self._count]
        if old is not None:
            new = np.full(max(old.max(initial=0), rows.max(initial=0)) + 1, -1)
            new[old] = np.arange(len(old))
            rows[:] = new[rows]
            self._keep(np.flatnonzero(rows >= 0))
        if old is not None or self._dead > self._count // 8 + 1024:
            rows, index = self._rows[: self._count], self._index
            self._keep(np.flatnonzero((index.born[rows] == self._born[: self._count]) & (index.died[rows] > before)))
            self._dead = 0

    def _keep(self, places: Array) -> None:
        self._born, self._rows, self._count = self._born[places], self._rows[places], len(places)
