"""The rows that no screen holds: a space's newest few, and all of them under a metric that has no screen."""

import numpy as np

from nearflow.index.machine.compiling import compiled
from nearflow.index.searching.batch import QueryBatch, same_place
from nearflow.index.searching.refine import PAIRS, Search, accept, refine_all
from nearflow.index.table.chains import Chains, Links
from nearflow.index.table.rows import Rows
from nearflow.metrics.metric import Metric
from nearflow.vectors import Array, Kind

_LANES = 4  # A space with one row wastes little.
_BLOCK = 2048  # Rows in one call of a vectorized metric,
_BLOCK_VALUES = 2**20  # and pairs times values, since it may well broadcast.


def new_chains() -> Chains:
    """A chain for each place."""
    return Chains(_LANES)


def scan(loose: Chains, batch: QueryBatch, queries: Array) -> None:
    """Measure each query, of which those of a space come together, against all the loose rows of its space."""
    _scan(batch.search, loose.links, queries, batch.places, np.empty(PAIRS, np.int64))


def scan_vectorized(loose: Chains, batch: QueryBatch, queries: Array, rows: Rows, metric: Metric, kind: Kind) -> None:
    """The same for a metric that has no kernel."""
    values = rows.storage.row_bytes // 4 + 1
    step = min(_BLOCK, _BLOCK_VALUES // values + 1)
    for group in np.split(queries, np.flatnonzero(np.diff(batch.places[queries])) + 1):
        place = batch.places[group[:1]]
        members = loose.members(place[place < len(loose.links.heads)])
        for start in range(0, len(members), step):
            block = members[start : start + step]
            stored, height = rows.storage.take(block), _BLOCK_VALUES // (len(block) * values) + 1
            for first in range(0, len(group), height):
                asked = batch.vectors[part := group[first : first + height]]
                matrix = metric.between(stored, asked, kind).T if rows.standing else metric.between(asked, stored, kind)
                accept(batch.search, part, block, np.add(matrix, 0.0, dtype=np.float64, order="C"))


@compiled
def _scan(search: Search, links: Links, queries: Array, places: Array, rows: Array) -> None:
    first = 0
    while first < len(queries):
        place, last = places[queries[first]], same_place(queries, places, first)
        if place < len(links.heads):
            block, left, count = links.heads[place], links.counts[place], 0
            while block >= 0:
                filled = (left - 1) % _LANES + 1
                for lane in range(filled):
                    rows[count + lane] = links.rows[block, filled - 1 - lane]
                block, left, count = links.following[block], left - filled, count + filled
                if block < 0 or count + _LANES > len(rows):
                    refine_all(search, queries[first:last], rows[:count])
                    count = 0
        first = last
