"""The finder for sparse vectors: an inverted index on a changing set.

It is a list of segments that never change but for removals. New rows make a small segment, small segments are merged
into larger ones up to a bounded size, and one that is largely removed is rebuilt. So a row is indexed a logarithmic
number of times, and no step is long.
"""

from itertools import count
from typing import cast

import numpy as np

from nearflow.index.machine.memory import lengthened
from nearflow.index.searching.batch import QueryBatch
from nearflow.index.sparse import postings, segments
from nearflow.index.sparse.overlaps import deciding, rule_for, weighed
from nearflow.index.sparse.postings import CHUNK, Probes, Scratch
from nearflow.index.sparse.segments import SLOTS, Segment
from nearflow.index.table.rows import Rows
from nearflow.metrics.metric import Metric
from nearflow.vectors import Array, Sparse

_ENTRIES = 2**20  # A segment takes no further row once it has this many.
_GROWTH = 3  # A segment is merged with the newer ones when it is no more than this many times their size.
_NO_ROWS = np.zeros(0, np.int64)


class Inverted:
    def __init__(self, metric: Metric, rows: Rows) -> None:
        self._metric, self._rule, self._rows = metric, rule_for(metric), rows
        self._segments: dict[int, Segment] = {}  # By number, oldest first.
        self._held: dict[int, int] = {}  # The rows that each still has.
        self._numbers = count()
        self._homes = _NO_ROWS  # by row: its segment's number × SLOTS + its slot, or -1.

    def add(self, rows: Array) -> None:
        entries = int(self._lengths(rows).sum())
        for number, segment in reversed(list(self._segments.items())):
            held, entries = self._held[number], entries + len(segment.slots)
            if held > _GROWTH * len(rows) or held + len(rows) > SLOTS or entries > _ENTRIES:
                break
            rows = np.concatenate([self._dissolve(number), rows])
        self._index(rows)

    def remove(self, rows: Array) -> None:
        self._homes = lengthened(self._homes, self._rows.size, -1)
        numbers, slots = np.divmod(self._homes[rows], SLOTS)
        self._homes[rows] = -1
        for number in set(numbers.tolist()) - {-1}:
            gone = slots[numbers == number]
            self._segments[number].rows[gone] = -1
            self._held[number] -= len(gone)
            if not self._held[number]:
                self._dissolve(number)

    def renumber(self, old: Array) -> None:
        self._homes = lengthened(self._homes, int(old.max(initial=-1)) + 1, -1)[old]
        moved = np.flatnonzero((old != np.arange(len(old))) & (self._homes >= 0))
        numbers, slots = np.divmod(self._homes[moved], SLOTS)
        for number in set(numbers.tolist()):
            self._segments[number].rows[slots[numbers == number]] = moved[numbers == number]

    def tidy(self) -> Array:
        for number, segment in self._segments.items():
            if 3 * self._held[number] < 2 * len(segment.rows):
                self.add(self._dissolve(number))
                break
        return _NO_ROWS

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        vectors = cast(Sparse, batch.vectors)
        terms = weighed(self._metric, vectors, query_side=not self._rows.standing)
        asked, entries = terms.weights, deciding(self._metric, vectors)
        probes = Probes(asked.offsets, asked.features, asked.values, terms.masses, terms.floors, entries, batch.places)
        slots = max((len(segment.rows) for segment in self._segments.values()), default=0)
        spans = np.empty((np.diff(asked.offsets).max(), 2), np.int64)
        scratch = Scratch(np.zeros(slots), np.zeros(slots, np.bool_), np.empty(slots // CHUNK + 1), spans, batch.pairs)
        for segment in self._segments.values():
            postings.scan(batch.search, segment, probes, queries, self._rule, scratch)

    def _lengths(self, rows: Array) -> Array:
        lengths = np.empty(len(rows), np.int64)
        segments.count_entries(self._rows.storage.operand(), rows, lengths)
        return lengths

    def _dissolve(self, number: int) -> Array:
        del self._held[number]
        rows = self._segments.pop(number).rows
        return rows[rows >= 0]

    def _index(self, rows: Array) -> None:
        table = self._rows
        rows = rows[np.lexsort((table.born[rows], table.places[rows]))]
        self._homes = lengthened(self._homes, table.size, -1)
        while len(rows):
            size = 1 + int(np.searchsorted(np.cumsum(self._lengths(rows[: SLOTS - 1])), _ENTRIES))
            part, rows, number = rows[:size].copy(), rows[size:], next(self._numbers)
            terms = weighed(self._metric, cast(Sparse, table.storage.take(part)), query_side=table.standing)
            radii = table.radii[part] if table.standing else np.zeros(0)
            self._segments[number] = segments.built(part, table.places[part], radii, terms, self._rule)
            self._held[number], self._homes[part] = len(part), number * SLOTS + np.arange(len(part))
