"""Which cells there are: each one's space, centre and bounds, and the table by which points find them."""

from typing import NamedTuple

import numpy as np

from nearflow.index.dot.codes import SLOPE, SPARE, Points
from nearflow.index.dot.routing import (
    CELL_TERMS,
    GROUP,
    LIFT,
    MOST_RATE,
    MOST_SPARE,
    RADIUS,
    VACANT,
    nearest,
    new_table,
)
from nearflow.index.machine.compiling import summing
from nearflow.index.machine.memory import lengthened
from nearflow.vectors import Array, offsets_of, spans


class Chart(NamedTuple):
    """The cells, for compiled code. A space with just one is not in the table."""

    centres: Array  # by cell
    table: Array  # See routing.py. A position is group × GROUP + lane.
    cell_at: Array  # by position
    groups: Array  # by place: its first group in the table, and the one after its last.
    only: Array  # by place: its cell if it has just one, else -1.


class Atlas:
    """Cells are opened and closed in bulk. `redraw` then brings the chart up to date."""

    def __init__(self, padded_width: int, routed: int) -> None:
        self._routed = routed
        self._centres, self._terms = np.zeros((0, padded_width), np.float32), np.zeros((0, CELL_TERMS), np.float32)
        self.places = np.zeros(0, np.int64)  # by cell; -1 for a number that is not in use.
        self.redraw()

    def open(self, places: Array, centres: Array, lifts: Array) -> Array:
        """Add empty cells, and return their numbers."""
        size = int(np.count_nonzero(self.places >= 0)) + len(places)
        self.places = lengthened(self.places, size, -1)
        self._centres, self._terms = lengthened(self._centres, size), lengthened(self._terms, size)
        cells = np.flatnonzero(self.places < 0)[: len(places)]
        self.places[cells], self._centres[cells], self._terms[cells] = places, centres, VACANT
        self._terms[cells, LIFT] = lifts
        return cells

    def close(self, cells: Array) -> None:
        self.places[cells] = -1

    def redraw(self) -> None:
        cells = np.flatnonzero(self.places >= 0)
        cells = cells[np.argsort(self.places[cells], kind="stable")]
        places = self.places[cells]
        self._sizes = sizes = np.bincount(places)
        only, alone = np.full(len(sizes), -1), sizes[places] == 1
        only[places[alone]] = cells[alone]
        cells, sizes = cells[~alone], np.where(sizes > 1, sizes, 0)
        starts = offsets_of(-(-sizes // GROUP))
        positions = spans(starts[:-1] * GROUP, sizes)
        cell_at, self._positions = np.full(starts[-1] * GROUP + 1, -1), np.full(len(self.places), -1)
        cell_at[positions], self._positions[cells] = cells, positions
        table = new_table(self._terms[cells], self._centres[cells, : self._routed], positions, starts[-1])
        self.chart = Chart(self._centres, table, cell_at, np.column_stack([starts[:-1], starts[1:]]), only)

    def cells_in(self, places: Array) -> Array:
        """How many cells each place has."""
        counts: Array = lengthened(self._sizes, int(places.max(initial=-1)) + 1)[places]
        return counts

    def house(self, points: Points, places: Array) -> Array:
        """Each point's nearest cell among those of its place, whose bounds are widened to cover it."""
        chart = self.chart
        cells = np.maximum(chart.cell_at[nearest(chart.table, chart.groups[places], points.bodies)], chart.only[places])
        _cover(chart, self._terms, self._positions, points, cells)
        return cells


@summing
def _cover(chart: Chart, terms: Array, positions: Array, points: Points, cells: Array) -> None:
    for i in range(len(cells)):
        cell, gap = cells[i], 0.0
        for j in range(chart.table.shape[1] - CELL_TERMS):
            gap += (np.float64(points.bodies[i, j]) - chart.centres[cell, j]) ** 2
        terms[cell, RADIUS] = max(terms[cell, RADIUS], gap + 1e-30)
        terms[cell, MOST_SPARE] = max(terms[cell, MOST_SPARE], points.terms[i, SPARE])
        terms[cell, MOST_RATE] = max(terms[cell, MOST_RATE], points.terms[i, SLOPE])
        if positions[cell] >= 0:
            for term in range(CELL_TERMS):
                chart.table[positions[cell] // GROUP, term, positions[cell] % GROUP] = terms[cell, term]
