"""The plain layout for a `Screen`: one chain of blocks for each space, which its queries scan from end to end."""

import numpy as np

from nearflow.index.machine.compiling import compiled
from nearflow.index.machine.native import int64
from nearflow.index.searching.batch import QueryBatch, same_place
from nearflow.index.searching.generations import FEWEST
from nearflow.index.searching.refine import Search
from nearflow.index.searching.screen import LANES, Screen
from nearflow.index.searching.walk import Walk, new_walk, visit
from nearflow.index.table.chains import Chains, Links
from nearflow.index.table.rows import Rows
from nearflow.vectors import Array, Vectors


class Flat:
    def __init__(self, rows: Rows, screen: Screen) -> None:
        self._rows, self._screen = rows, screen
        example = self._sketch(rows.held()[:1])
        self.chains = Chains(LANES, example.shape[1], example.dtype)
        self._random = np.random.default_rng(0)

    def add(self, rows: Array) -> None:
        # In sorted order, each row that a scan meets could be nearer than all before it, and none be ruled out.
        for some in self._rows.in_steps(self._random.permutation(rows)):
            self.chains.insert(some, self._rows.places[some].astype(np.int64), self._sketch(some))

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        probes = self._screen.probe(batch.vectors)
        walk = new_walk(self._screen.tile, self._screen.params.ctypes.data, probes, batch.pairs)
        _scan(batch.search, walk, self.chains.links, queries, batch.places)

    def suits(self, sample: Vectors) -> bool:
        return self._screen.suits(sample)

    def tidy(self) -> Array:
        counts = self.chains.links.counts
        return self.chains.take(np.flatnonzero((counts > 0) & (counts < FEWEST)))

    def _sketch(self, rows: Array) -> Array:
        return self._screen.sketch(self._rows.storage.take(rows), self._rows.radii_of(rows))


@compiled
def _scan(search: Search, walk: Walk, links: Links, queries: Array, places: Array) -> None:
    first = 0
    while first < len(queries):
        place, last = places[queries[first]], same_place(queries, places, first)
        if place < len(links.heads):
            visit(search, walk, links, int64(links.heads[place]), queries[first:last], int64(1))
        first = last
