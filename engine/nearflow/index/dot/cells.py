"""The layout of the dot-product screen: each space's rows in cells, with codes relative to the cell's centre.

A cell that outgrows twice the size aimed for is split, one that has seen many rows come and go is made anew around its
present rows, and one that has dwindled is shared out among its neighbours. Each step touches only that cell's rows.
Where cells would not pay, the size aimed for is unlimited and a space has just one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nearflow.index.dot import itinerary, sieve
from nearflow.index.dot.atlas import Atlas
from nearflow.index.dot.clustering import cluster
from nearflow.index.dot.codes import AT_PLAY, CHUNK, ROW_TERMS, Points, coding_for, new_probes, sketch
from nearflow.index.dot.frame import Frame
from nearflow.index.dot.tile import tile
from nearflow.index.machine.compiling import address_of
from nearflow.index.machine.memory import lengthened
from nearflow.index.searching.batch import Effort, QueryBatch
from nearflow.index.searching.generations import FEWEST
from nearflow.index.searching.refine import SIEVE_SIGNATURE, Sieve
from nearflow.index.searching.screen import LANES, TILE_SIGNATURE
from nearflow.index.searching.walk import new_walk
from nearflow.index.table.chains import Chains
from nearflow.index.table.rows import Rows
from nearflow.index.table.storage import DenseStorage
from nearflow.vectors import Array

_SAMPLED = 32  # Rows for each centre that a space starts with.
_TURNOVERS = 4  # Bounds only widen, so a cell is made anew once it has taken in this many times its capacity.
_CAPACITY, _TAKEN, _PEAK = range(3)


class Cells:
    def __init__(self, rows: Rows, frame: Frame) -> None:
        self._rows, self._frame = rows, frame
        width, self._size = frame.tuning.width, frame.tuning.cell_size
        self._coding, self._tile = coding_for(width), address_of(tile, TILE_SIGNATURE)
        self.chains = Chains(LANES, ROW_TERMS + -(-width // 4))  # One for each cell.
        self._atlas = Atlas(-(-width // CHUNK) * CHUNK, frame.tuning.routed)
        self._history = np.zeros((0, 3), np.int64)  # by cell
        self._random = np.random.default_rng(0)
        # A row is in one layout at a time, so layouts share the sieve's codes. One that loses them does without.
        if not frame.tuning.sieved:
            rows.codes = None
        elif not rows.codes:
            rows.codes = DenseStorage(sieve.code_bytes(frame.dim, as_rows=True), np.uint8)
            rows.codes.reserve(rows.size, 0)
        self._codes = rows.codes

    def add(self, rows: Array) -> None:
        places = self._rows.places[rows]
        if (homeless := self._atlas.cells_in(places) == 0).any():
            self._found(rows[homeless], places[homeless])
        for some in self._rows.in_steps(rows if len(rows) < 4096 else self._random.permutation(rows)):
            points = self._points(some, fine=bool(self._codes))
            if self._codes:
                self._codes.put(some, points.fine)
            cells = self._place(some, points)
            np.add.at(self._history[:, _TAKEN], cells, 1)
            counts, capacities = self.chains.links.counts[cells], self._history[cells, _CAPACITY]
            if (due := (counts > capacities) | (self._history[cells, _TAKEN] > _TURNOVERS * capacities)).any():
                self._remake(np.unique(cells[due]))

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        if len(self._atlas.chart.table):
            batch.effort.heeded = True
        else:
            batch = replace(batch, effort=Effort())
        points = self._frame.queries(np.asarray(batch.vectors))
        probes = new_probes(points, self._frame.shape)
        walk = new_walk(self._tile, 0, probes, batch.pairs)
        if self._codes and self._codes is self._rows.codes:
            rows, asked = (
                (self._codes.operand().values, self._codes.row_bytes),
                (points.fine.ctypes.data, points.fine.shape[1]),
            )
            points.fine.view(np.float32)[:, AT_PLAY // 4] *= itinerary.trusts(batch) ** 2
            second = Sieve(address_of(sieve.sift, SIEVE_SIGNATURE), *rows, *asked)
            batch = replace(batch, search=batch.search._replace(sieve=second))
        itinerary.scan(batch, queries, walk, self.chains.links, self._atlas.chart, self._coding, points.bodies)

    def suits(self, sample: Any) -> bool:
        return self._frame.suits(sample)

    def tidy(self) -> Array:
        cells = np.flatnonzero(self._atlas.places >= 0)
        counts = lengthened(self.chains.links.counts, len(self._atlas.places))[cells]
        alone = self._atlas.chart.only[self._atlas.places[cells]] >= 0
        cells = cells[
            np.where(alone, counts < FEWEST, 4 * counts <= np.minimum(self._history[cells, _PEAK], self._size))
        ]
        if not len(cells):
            return cells
        rows = self.chains.take(cells[cells < len(self.chains.links.counts)])
        self._atlas.close(cells)
        self._atlas.redraw()
        housed = self._atlas.cells_in(self._rows.places[rows]) > 0
        if housed.any():
            self.add(rows[housed])
        return rows[~housed]

    def _points(self, rows: Array, fine: bool = False) -> Points:
        parts = [
            self._frame.rows(np.asarray(self._rows.storage.take(some)), self._rows.radii_of(some), fine=fine)
            for some in self._rows.in_steps(rows)
        ]
        return parts[0] if len(parts) == 1 else Points(*map(np.concatenate, zip(*parts, strict=True)))

    def _found(self, rows: Array, places: Array) -> None:
        """Open the first cells of some spaces, for these rows."""
        order = np.argsort(places, kind="stable")
        groups = np.split(rows[order], np.flatnonzero(np.diff(places[order])) + 1)
        counts = [max(len(group) // self._size, 1) for group in groups]
        samples = [
            self._random.permutation(group)[: _SAMPLED * count + 256]
            for group, count in zip(groups, counts, strict=True)
        ]
        self._open(samples, self._points(np.concatenate(samples)), counts)

    def _remake(self, cells: Array) -> None:
        sizes = self.chains.links.counts[cells].astype(np.int64)
        rows = self.chains.take(cells)
        points = self._points(rows)
        self._atlas.close(cells)
        opened = self._open(np.split(rows, np.cumsum(sizes)[:-1]), points, np.maximum(sizes // self._size, 1).tolist())
        self._place(rows, points)
        # Equal rows cannot be parted. A cell that is still too full must grow by half before it is tried again.
        self._history[opened, _CAPACITY] = np.maximum(2 * self._size, self._history[opened, _PEAK] * 3 // 2)

    def _open(self, groups: list[Array], points: Points, counts: list[int]) -> Array:
        """Open up to `counts[i]` cells for the rows `groups[i]`, whose points lie end to end."""
        found, start = [], 0
        for group, count in zip(groups, counts, strict=True):
            own = Points(*(column[start : start + len(group)] for column in points))
            centres, lifts = cluster(own, count, self._frame.tuning.routed, self._random)
            found.append((np.full(len(lifts), self._rows.places[group[0]]), centres, lifts))
            start += len(group)
        cells = self._atlas.open(*map(np.concatenate, zip(*found, strict=True)))
        self._atlas.redraw()
        self._history = lengthened(self._history, len(self._atlas.places))
        self._history[cells] = 2 * self._size, 0, 0
        return cells

    def _place(self, rows: Array, points: Points) -> Array:
        cells = self._atlas.house(points, self._rows.places[rows])
        words = np.empty((len(rows), self.chains.links.words.shape[1]), np.uint32)
        sketch(self._coding, points, self._atlas.chart.centres, cells, np.empty(points.bodies.shape[1], np.int8), words)
        self.chains.insert(rows, cells, words)
        self._history[cells, _PEAK] = np.maximum(self._history[cells, _PEAK], self.chains.links.counts[cells])
        return cells
