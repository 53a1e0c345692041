"""What an index is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearflow.vectors import Array, Vectors, between, offsets_of

NEVER = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Use:
    """What an index is tuned for. It answers any query all the same."""

    k: int
    approximate: bool


@dataclass(frozen=True, slots=True)
class Queries:
    """A batch of searches. Each array has one entry a query; None leaves that option off for all."""

    vectors: Vectors
    k: Array  # int64, at least 1
    at: Array | None = None  # int64: the query sees a row when born <= at < died. None: the rows that have not died.
    spaces: Array | None = None  # int64: the query sees only rows of its space. None: space 0.
    radii: Array | None = None  # float64: only rows at a distance <= this; inf for no bound.
    masks: Sequence[Array] = ()  # Each a bool for every row number: which rows pass a filter.
    mask_of: Array | None = None  # int64: the query's entry in `masks`, or -1.
    # Each an int64 for every row number. Only the nearest row of a group is kept; a row of group -1 stands alone.
    groups: Sequence[Array] = ()
    group_of: Array | None = None  # int64: the query's entry in `groups`, or -1.
    excluded: Array | None = None  # int64 rows. Query i leaves out `excluded_offsets[i] : excluded_offsets[i + 1]`,
    excluded_offsets: Array | None = None  # which are in ascending order.


@dataclass(frozen=True, slots=True)
class Found:
    """Query i has entries `offsets[i] : offsets[i + 1]`, in ascending order of (distance, born)."""

    offsets: Array  # int64
    distances: Array  # float64, as they are reported: finite, and never -0.0
    rows: Array  # int64


def matching(vectors: Vectors, at: Array | None = None, spaces: Array | None = None) -> Queries:
    """Asks a standing index, for each vector, for all the rows that have it within their radius."""
    return Queries(vectors, np.full(len(vectors), NEVER), at, spaces)


def part_of(queries: Queries, start: int, end: int) -> Queries:
    columns = {name: getattr(queries, name) for name in ("k", "at", "spaces", "radii", "mask_of", "group_of")}
    return replace(
        queries,
        vectors=between(queries.vectors, start, end),
        excluded_offsets=None if queries.excluded_offsets is None else queries.excluded_offsets[start : end + 1],
        **{name: column[start:end] for name, column in columns.items() if column is not None},
    )


def joined(parts: Sequence[Found]) -> Found:
    """The answers to consecutive parts of a batch, as one."""
    if len(parts) == 1:
        return parts[0]
    return Found(
        offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        np.concatenate([part.distances for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )
