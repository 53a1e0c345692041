"""A worker's copy of its share of the items: their vectors in one index, with ids and attributes by row."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from nearflow.index import Index
from nearflow.index.filtering import filters
from nearflow.index.filtering.attributes import Attributes
from nearflow.index.machine.memory import lengthened
from nearflow.index.queries import NEVER, Found, Queries, joined, part_of
from nearflow.index.sharing import search_shared
from nearflow.options import Options
from nearflow.stream.batches import Asked, Lookup, Writes
from nearflow.stream.births import Births
from nearflow.vectors import Array, offsets_of

_MASK_BYTES = 64 * 2**20
_GROUPINGS = 8
T = TypeVar("T")


class Replica:
    def __init__(self, options: Options, dim: int | None) -> None:
        self.index = Index(options.metric, options.vectors, dim, options.dtype, k=options.k, recall=options.recall)
        self.births = Births(self.index)
        self.ids = np.empty(0, object)
        self.attributes = Attributes()

    def add(self, writes: Writes, in_order: bool) -> None:
        rows = self.index.add(writes.vectors, writes.born, writes.spaces)
        self.births.add(writes.born, rows, in_order)
        self.ids = lengthened(self.ids, self.index.size, None)
        self.ids[rows] = writes.ids
        self.attributes.put(rows, writes.attrs, self.index.size)

    def kill(self, born: Array, died: Array) -> None:
        here, rows = self.births.find(born)
        self.index.kill(rows, died[here])
        self.births.note_deaths(len(rows))

    def reclaim(self, before: int) -> None:
        old = self.index.reclaim(before)
        self.births.reclaim(before, old)
        if old is not None:
            self.ids = self.ids[old]
            self.attributes.renumber(old)

    def search(self, asked: Asked, threads: int = 1) -> Found:
        queries = Queries(asked.vectors, asked.k, asked.at, asked.spaces)
        if not asked.lookups:
            return search_shared(self.index, queries, threads)
        # Events that were decoded from one text share their options.
        searches = {id(each.search): each.search for each in asked.lookups.values()}
        parsed = {shared: filters.parse(search.where) for shared, search in searches.items() if search.where}
        wheres = {n: parsed[id(each.search)] for n, each in asked.lookups.items() if each.search.where}
        found = [
            search_shared(self.index, self._with_options(queries, part, asked.lookups, wheres), threads)
            for part in self._parts(asked, wheres)
        ]
        return joined(found)

    def _parts(self, asked: Asked, wheres: Mapping[int, filters.Filter]) -> Iterator[range]:
        """Runs of queries whose masks and groupings fit in memory together."""
        start, most = 0, 1 + _MASK_BYTES // (self.index.size + 1)
        masks: set[filters.Filter | None] = set()
        groupings: set[str | None] = set()
        for number, lookup in asked.lookups.items():
            if len(masks) > most or len(groupings) > _GROUPINGS:
                yield range(start, number)
                start, masks, groupings = number, set(), set()
            masks.add(wheres.get(number))
            groupings.add(lookup.search.group_by)
        yield range(start, len(asked.k))

    def _with_options(
        self, queries: Queries, part: range, lookups: Mapping[int, Lookup], wheres: Mapping[int, filters.Filter]
    ) -> Queries:
        if len(part) < len(queries.k):
            queries = part_of(queries, part.start, part.stop)
        own = [lookups.get(number) for number in part]
        radii = [np.inf if each is None or each.search.radius is None else each.search.radius for each in own]
        masks, mask_of = _numbered([wheres.get(number) for number in part])
        names, group_of = _numbered([each and each.search.group_by for each in own])
        excluded, offsets = self._excluded([each.excluded if each else [] for each in own])
        k = queries.k
        if group_of is not None:  # A query rules nothing out until it has k groups.
            k = np.minimum(k, np.array([*map(self.attributes.most_groups, names), NEVER]).clip(1)[group_of])
        return replace(
            queries,
            k=k,
            radii=np.array(radii) if min(radii) < np.inf else None,
            masks=list(map(self.attributes.mask, masks)),
            mask_of=mask_of,
            groups=list(map(self.attributes.groups, names)),
            group_of=group_of,
            excluded=excluded,
            excluded_offsets=offsets,
        )

    def _excluded(self, borns: list[list[int]]) -> tuple[Array | None, Array | None]:
        if not any(borns):
            return None, None
        here, rows = self.births.find(np.fromiter(chain.from_iterable(borns), np.int64))
        owners = np.repeat(np.arange(len(borns)), list(map(len, borns)))[here]
        return rows[np.lexsort((rows, owners))], offsets_of(np.bincount(owners, minlength=len(borns)))


def _numbered(values: list[T | None]) -> tuple[list[T], Array | None]:
    """The distinct values, and each one's place among them or -1."""
    places: dict[T, int] = {}
    numbers = [-1 if value is None else places.setdefault(value, len(places)) for value in values]
    return list(places), np.array(numbers) if places else None
