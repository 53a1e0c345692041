"""A batch of queries from start to answer: lays them out for compiled code, and gathers what it found."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nearflow.index.machine.compiling import inner
from nearflow.index.queries import NEVER, Found, Queries
from nearflow.index.searching.heaps import ASK, drain, settle
from nearflow.index.searching.refine import PAIRS, Search
from nearflow.index.table.rows import Rows
from nearflow.vectors import Array, Vectors

_NO_ROWS, _NO_DISTANCES = np.zeros(0, np.int64), np.zeros(0)


@dataclass(slots=True)
class Effort:
    """How hard to search. Only a layout with cells heeds it (itinerary.py), and then says so."""

    level: float = math.inf  # Exact.
    heeded: bool = False


@dataclass(frozen=True, slots=True)
class QueryBatch:
    search: Search
    vectors: Vectors
    places: Array  # by query: the place of its space, or -1 if that has no rows.
    pairs: Array  # Scratch for `refine`.
    effort: Effort

    def found(self) -> Found:
        offsets = np.empty(len(self.places) + 1, np.int64)
        total = settle(self.search.asks, self.search.born, offsets)
        found = Found(offsets, np.empty(total), np.empty(total, np.int64))
        drain(self.search.asks, found.distances, found.rows)
        return found


@contextmanager
def opened(queries: Queries, rows: Rows, kernel: int, params: int, effort: Effort) -> Iterator[QueryBatch]:
    vectors, asked = rows.storage.asked(queries.vectors)
    count = len(vectors)
    asks = np.zeros(count, ASK)
    # At NEVER a query sees every row, without reading when it was born or died.
    asks["k"], asks["at"] = (
        queries.k,
        NEVER - bool(len(rows.dying)) if queries.at is None else np.minimum(queries.at, NEVER - 1),
    )
    masks = [np.ascontiguousarray(mask, np.bool_) for mask in queries.masks]
    groups = [np.ascontiguousarray(column, np.int64) for column in queries.groups]
    if queries.mask_of is not None:
        asks["mask"] = _addresses(masks, rows.size)[queries.mask_of]
    if queries.group_of is not None:
        asks["groups"] = _addresses(groups, rows.size)[queries.group_of]
    excluded = _NO_ROWS
    if queries.excluded is not None and queries.excluded_offsets is not None:
        excluded = np.array(queries.excluded, np.int64)
        asks["excluded_start"], asks["excluded_end"] = queries.excluded_offsets[:-1], queries.excluded_offsets[1:]
    bounds = np.empty(count)
    bounds[:] = np.inf if queries.radii is None else queries.radii
    turning = 4 * len(rows.dying) > len(rows)
    search = Search(
        asks, bounds, excluded, rows.born, rows.died, rows.radii, rows.storage.operand(), asked, kernel, params, turning
    )
    try:
        yield QueryBatch(
            search, vectors, rows.spaces.find(queries.spaces, count), np.empty((PAIRS, 2), np.int64), effort
        )
    except BaseException:
        drain(asks, _NO_DISTANCES, _NO_ROWS)
        raise


def _addresses(columns: Sequence[Array], size: int) -> Array:
    """Where each column starts, then a 0 for the queries that name column -1."""
    assert all(len(column) >= size for column in columns), "a mask or a column of groups is shorter than the index"
    return np.array([*(column.ctypes.data for column in columns), 0])


@inner
def same_place(queries: Array, places: Array, first: int) -> int:
    """Where the queries that share the place of `queries[first]` end."""
    last = first + 1
    while last < len(queries) and places[queries[last]] == places[queries[first]]:
        last += 1
    return last
