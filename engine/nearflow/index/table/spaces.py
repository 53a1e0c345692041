"""Gives each space that has rows a small number, its place, so that arrays can hold what is kept for it."""

from itertools import repeat

import numpy as np

from nearflow.index.machine.memory import lengthened
from nearflow.vectors import Array


class Spaces:
    """Space 0 always has place 0. Any other gives its place up with its last row."""

    def __init__(self) -> None:
        self._places = {0: 0}
        self._vacant: list[int] = []
        self._spaces = np.zeros(1, np.int64)
        self.counts = np.zeros(1, np.int64)  # Rows, by place.

    def find(self, spaces: Array | None, count: int) -> Array:
        """The place of each space, or -1 if it has none."""
        if spaces is None:
            return np.zeros(count, np.int64)
        return np.fromiter(map(self._places.get, spaces.tolist(), repeat(-1)), np.int64, count)

    def enter(self, spaces: Array | None, count: int) -> Array:
        """Count new rows, and return their places."""
        places = self.find(spaces, count)
        if spaces is None:
            self.counts[0] += count
            return places
        if len(new := np.flatnonzero(places < 0)):
            for space in dict.fromkeys(spaces[new].tolist()):
                self._places[space] = self._vacant.pop() if self._vacant else len(self._places)
            self.counts, self._spaces = (lengthened(each, len(self._places)) for each in (self.counts, self._spaces))
            places[new] = self.find(spaces[new], len(new))
            self._spaces[places[new]] = spaces[new]
        np.add.at(self.counts, places, 1)
        return places

    def leave(self, places: Array) -> None:
        if len(self._places) == 1:
            self.counts[0] -= len(places)
            return
        np.subtract.at(self.counts, places, 1)
        for place in set(places[self.counts[places] == 0].tolist()) - {0}:
            del self._places[int(self._spaces[place])]
            self._vacant.append(place)

    def typical_size(self) -> int:
        """The mean, over rows, of the size of the row's space."""
        counts = self.counts.astype(np.float64)
        return int(counts @ counts / max(counts.sum(), 1))
