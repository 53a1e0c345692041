"""One worker's side of the watches. It has them all, in an index of their own, and shows them its own writes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearflow.index import Index
from nearflow.index.filtering import filters
from nearflow.index.queries import matching
from nearflow.index.sharing import search_shared
from nearflow.options import Options
from nearflow.stream.batches import Asked, Lookup, Match, Move, Watch, Work, Writes
from nearflow.stream.candidates import Candidates, Shortlist
from nearflow.stream.packing import Packing
from nearflow.stream.replica import Replica
from nearflow.vectors import Array

_PAIRS = 2**20  # Of a watch and an item, in memory at once.
_FIRST_STEP = 128


@dataclass(slots=True)
class _Standing:
    watch: Watch
    row: int
    where: filters.Filter | None
    shortlist: Shortlist | None


class Watching:
    def __init__(self, options: Options, dim: int | None, replica: Replica) -> None:
        self._packing, self._dim, self._replica = Packing(options.vectors, options.dtype), dim, replica
        self._index = Index(options.metric, options.vectors, dim, options.dtype, standing=True)
        self._watches: dict[int, _Standing] = {}  # By born.
        self._candidates = Candidates()
        self._top_k = self._filtered = 0  # How many watches are such.
        self._unbounded: set[Shortlist] = set()

    def follow(self, work: Work) -> tuple[list[Match], list[Move]]:
        """The replica must already have the batch's writes."""
        new = self._set(work.watches) if work.watches else []
        if work.ended:
            rows = [self._watches[born].row for born in work.ended]
            self._index.kill(np.array(rows), np.array(list(work.ended.values())))
        deaths = dict(zip(work.dead.tolist(), work.died.tolist(), strict=True)) if self._top_k else {}
        self._fill(self._candidates.begin(deaths) + new, min(work.start, work.end - 1))
        matches = self._show(work.writes, work.threads) if work.writes is not None and self._watches else []
        self._end(work)
        return matches, self._candidates.moves

    def _set(self, watches: Sequence[Watch]) -> list[Shortlist]:
        radii = [search.radius if (search := watch.event.search) else None for watch in watches]
        rows = self._index.add(
            self._packing.unpack([watch.event.vector for watch in watches], self._dim),
            np.array([watch.born for watch in watches]),
            np.array([watch.space for watch in watches]),
            np.array([math.inf if radius is None else radius for radius in radii]),
        )
        shortlists = []
        for watch, row, radius in zip(watches, rows.tolist(), radii, strict=True):
            search = watch.event.search
            where = filters.parse(search.where) if search and search.where else None
            shortlist = Shortlist(watch.born, watch.event.k) if radius is None else None
            self._watches[watch.born] = _Standing(watch, row, where, shortlist)
            self._filtered += where is not None
            shortlists += [shortlist] if shortlist else []
        self._top_k += len(shortlists)
        return shortlists

    def _end(self, work: Work) -> None:
        for born in work.ended:
            standing = self._watches.pop(born)
            self._filtered -= standing.where is not None
            if standing.shortlist:
                self._top_k -= 1
                self._candidates.forget(standing.shortlist)
                self._unbounded.discard(standing.shortlist)
        if (old := self._index.reclaim(work.end - 1)) is not None:
            for row, born in enumerate(self._index.born[: len(old)].tolist()):
                if born in self._watches:
                    self._watches[born].row = row

    def _fill(self, shortlists: list[Shortlist], start: int) -> None:
        """Search for the nearest items as of `start`, or of when the watch was set, until enough outlive the batch."""
        short, growth = shortlists, 1
        while short:
            step = 1 + _PAIRS // (growth * max(each.roomy for each in short))
            parts = [short[first : first + step] for first in range(0, len(short), step)]
            short = [each for part in parts for each in self._search(part, start, growth)]
            growth *= 4
        self._rebound(shortlists)

    def _search(self, shortlists: list[Shortlist], start: int, growth: int) -> list[Shortlist]:
        watches = [self._watches[each.watch].watch for each in shortlists]
        at, wanted = [max(start, watch.born) for watch in watches], [each.roomy * growth for each in shortlists]
        found = self._replica.search(
            Asked(
                np.array(at),
                np.array([watch.space for watch in watches]),
                np.array(wanted),
                self._packing.unpack([watch.event.vector for watch in watches], self._dim),
                {n: Lookup(watch.event.search, [], [], []) for n, watch in enumerate(watches) if watch.event.search},
            )
        )
        columns = found.distances, self._replica.index.born[found.rows], self._replica.ids[found.rows]
        entries, ends = list(zip(*(column.tolist() for column in columns), strict=True)), found.offsets.tolist()
        return [
            each
            for n, each in enumerate(shortlists)
            if not self._candidates.refill(
                each, entries[ends[n] : ends[n + 1]], ends[n + 1] - ends[n] < wanted[n], at[n]
            )
        ]

    def _rebound(self, shortlists: list[Shortlist]) -> None:
        if shortlists:
            self._unbounded.difference_update(shortlists)
            self._unbounded.update(each for each in shortlists if each.bound == math.inf)
            rows = np.array([self._watches[each.watch].row for each in shortlists])
            self._index.set_radii(rows, np.array([each.radius for each in shortlists]))

    def _show(self, writes: Writes, threads: int) -> list[Match]:
        matches: list[Match] = []
        start, count = 0, len(writes.born)
        # A shortlist with no bound takes every write, and its first bounds are loose: let them tighten on few writes.
        step = _FIRST_STEP if self._unbounded else count
        while start < count:
            part = np.arange(start, min(count, start + min(start + step, 1 + _PAIRS // (1 + len(self._unbounded)))))
            vectors = writes.vectors if len(part) == count else writes.vectors[part]
            found = search_shared(self._index, matching(vectors, writes.born[part], writes.spaces[part]), threads)
            written = np.repeat(part, np.diff(found.offsets))
            pairs = written, self._index.born[found.rows], found.distances
            if self._filtered and len(written):
                passed = self._passing(writes.born[written], pairs[1])
                pairs = pairs[0][passed], pairs[1][passed], pairs[2][passed]
            matches += self._offer(writes, *pairs)
            start += len(part)
        return matches

    def _passing(self, borns: Array, watches: Array) -> Array:
        passed, (_, rows) = np.ones(len(borns), bool), self._replica.births.find(borns)
        pairs_by_filter: defaultdict[filters.Filter | None, list[int]] = defaultdict(list)
        for pair, watch in enumerate(watches.tolist()):
            pairs_by_filter[self._watches[watch].where].append(pair)
        for where, pairs in pairs_by_filter.items():
            if where is not None:
                passed[pairs] = self._replica.attributes.passing(where, rows[pairs])
        return passed

    def _offer(self, writes: Writes, written: Array, watches: Array, distances: Array) -> list[Match]:
        matches, moved = [], {}
        borns = writes.born.tolist()
        for write, watch, distance in zip(written.tolist(), watches.tolist(), distances.tolist(), strict=True):
            shortlist = self._watches[watch].shortlist
            if shortlist is None:
                matches.append(Match(borns[write], watch, distance))
            elif self._candidates.offer(shortlist, distance, borns[write], writes.ids[write]):
                moved[watch] = shortlist
        self._rebound(list(moved.values()))
        return matches
