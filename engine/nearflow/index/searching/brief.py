"""When a batch is much longer than its window, each query sees only a few of the rows, and goes straight to those."""

import numpy as np

from nearflow.index.machine.compiling import compiled
from nearflow.index.searching.batch import QueryBatch
from nearflow.index.searching.refine import Search, consider
from nearflow.index.table.rows import Rows
from nearflow.vectors import Array

_FEW = 96  # Measuring this many rows costs about as much as setting a screen up for a query.


def is_brief(rows: Rows, queries: int) -> bool:
    """Whether most rows die within a batch of this many queries, which is long enough to pay for sorting them."""
    return _FEW < len(rows) <= 8 * queries and 3 * len(rows.dying) > 2 * len(rows)


def answer_brief(batch: QueryBatch, rows: Rows, queries: Array) -> Array:
    """Answer the queries that see few rows, and return the others."""
    held = rows.held()
    held = held[np.lexsort((rows.born[held], rows.places[held]))]
    starts = np.searchsorted(rows.places[held], np.arange(len(rows.spaces.counts) + 1))
    left = queries.copy()
    return left[: _answer(batch.search, held, starts, np.empty(len(held), np.int64), left, batch.places)]


@compiled
def _answer(search: Search, held: Array, starts: Array, last_deaths: Array, queries: Array, places: Array) -> int:
    """`held` is in order of (place, born). Moves the queries that it leaves to the front, and counts them."""
    for place in range(len(starts) - 1):
        for i in range(starts[place], starts[place + 1]):
            last_deaths[i] = (
                max(search.died[held[i]], last_deaths[i - 1]) if i > starts[place] else search.died[held[i]]
            )
    left = 0
    for q in queries:
        low, end, at = starts[places[q]], starts[places[q] + 1], search.asks[q].at
        high = end
        while low < high:  # Pass over the rows that have all died.
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if last_deaths[middle] <= at else (low, middle)
        if low + _FEW < end and search.born[held[low + _FEW]] <= at:
            queries[left] = q
            left += 1
            continue
        while low < end and search.born[held[low]] <= at:
            consider(search, q, held[low])
            low += 1
    return left
