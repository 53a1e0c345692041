"""The one way into an answer. Whatever proposes a row, it is checked and measured here, from the stored vector.

So a screen can only cost time, as long as it proposes each row that is within a query's bound, and none twice.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import CACHE_LINE, address, call, int64, pointer, prefetch
from nearflow.index.queries import NEVER
from nearflow.index.searching.heaps import keep
from nearflow.index.table.storage import Operand
from nearflow.vectors import Array

PAIRS = 512  # A good length for a buffer of candidates.
_AHEAD = 3  # Vectors on their way from memory while one is measured.
_FETCHED_BYTES = 4096  # Of each; the hardware sees the rest coming.


class Sieve(NamedTuple):
    """A further screen, for single rows: a C function of SIEVE_SIGNATURE, or 0, and its first four arguments.

    The others are the bounds, pairs and their count. It moves the pairs that pass to the front, and counts them.
    """

    sift: int = 0
    rows: int = 0
    row_bytes: int = 0
    probes: int = 0
    probe_bytes: int = 0


SIEVE_SIGNATURE = types.int64(
    *[types.int64] * 4, types.CPointer(types.float64), types.CPointer(types.int64), types.int64
)


class Search(NamedTuple):
    """A batch of queries under way, for compiled code."""

    asks: Array  # of heaps.ASK
    bounds: Array  # by query: only a row at this distance or less can still matter. NaN once the metric has failed.
    excluded: Array
    born: Array
    died: Array
    radii: Array  # by row, if the rows are standing queries; else empty.
    stored: Operand
    asked: Operand
    kernel: int
    params: int
    turning: bool  # Whether a large share of the rows die within the batch. No query's `at` is then NEVER.
    sieve: Sieve = Sieve()


@inner
def vector_at(operand: Operand, i: int) -> tuple[int, int, int]:
    """A kernel's three arguments for one vector."""
    if not operand.starts:
        return operand.values + i * operand.width * operand.itemsize, int64(0), operand.width
    start, end = pointer(operand.starts, np.int64)[i], pointer(operand.ends, np.int64)[i]
    return operand.values + start * operand.itemsize, operand.features + 8 * start, end - start


@inner
def _fetch(stored: Operand, row: int) -> None:
    values, _, length = vector_at(stored, row)
    for offset in range(0, min(length * stored.itemsize, _FETCHED_BYTES), CACHE_LINE):
        prefetch(values + offset)


@inner
def _unmasked(ask: Any, row: int) -> bool:
    return not ask.mask or bool(pointer(ask.mask, np.uint8)[row])


@inner
def _eligible(search: Search, ask: Any, row: int) -> bool:
    low, high = ask.excluded_start, ask.excluded_end
    while low < high:
        middle = (low + high) >> 1
        if search.excluded[middle] == row:
            return False
        low, high = (middle + 1, high) if search.excluded[middle] < row else (low, middle)
    return ask.at == NEVER or bool((search.born[row] <= ask.at) & (ask.at < search.died[row]))


@inner
def _may_have(search: Search, q: int, row: int) -> bool:
    return _unmasked(search.asks[q], row) and _eligible(search, search.asks[q], row)


@inner
def _judge(search: Search, q: int, row: int, distance: float) -> None:
    if distance <= search.bounds[q]:
        if abs(distance) < math.inf and not (len(search.radii) and distance > search.radii[row]):
            search.bounds[q] = keep(search.asks[q], distance, row, search.bounds[q], search.born)
    elif math.isnan(distance):
        search.bounds[q] = distance


@inner
def measure(search: Search, q: int, row: int) -> float:
    a, b = vector_at(search.asked, q), vector_at(search.stored, row)
    if len(search.radii):
        a, b = b, a
    distance: float = call(search.kernel, np.float64, (*a, *b, search.params))
    return distance


@inner
def consider(search: Search, q: int, row: int) -> None:
    """For a row that is likely in cache. `refine` fetches others ahead."""
    if _may_have(search, q, row) and not math.isnan(search.bounds[q]):
        _judge(search, q, row, measure(search, q, row))


@inner
def offer(search: Search, q: int, row: int, distance: float) -> None:
    """Consider a row whose distance is known."""
    if not distance > search.bounds[q] and _may_have(search, q, row):
        _judge(search, q, row, distance)


@compiled
def refine(search: Search, pairs: Array, count: int) -> None:
    """Consider the first `count` (query, row) pairs, an int64 matrix, which this overwrites."""
    left, sieve = 0, search.sieve
    for i in range(count):
        q, row = pairs[i, 0], pairs[i, 1]
        pairs[left, 0], pairs[left, 1] = q, row
        left += _unmasked(search.asks[q], row) & (not math.isnan(search.bounds[q]))
    if sieve.sift:
        codes = sieve.rows, sieve.row_bytes, sieve.probes, sieve.probe_bytes
        left = call(sieve.sift, np.int64, (*codes, address(search.bounds), address(pairs), left))
    count, left = left, 0
    for i in range(count):
        q, row = pairs[i, 0], pairs[i, 1]
        pairs[left, 0], pairs[left, 1] = q, row
        prefetch(vector_at(search.stored, row)[0])
        left += _eligible(search, search.asks[q], row)
    for i in range(-_AHEAD, left):
        if i + _AHEAD < left:
            _fetch(search.stored, pairs[i + _AHEAD, 1])
        if i >= 0 and not math.isnan(search.bounds[pairs[i, 0]]):
            q, row = pairs[i, 0], pairs[i, 1]
            _judge(search, q, row, measure(search, q, row))


@compiled
def refine_all(search: Search, queries: Array, rows: Array) -> None:
    """Consider every row for every query, a few rows at a time so that these stay in cache."""
    step = min(max(2**17 // max(search.stored.width * search.stored.itemsize, 1), 1), PAIRS)
    for start in range(0, len(rows), step):
        for n, q in enumerate(queries):
            for i in range(start, min(start + step, len(rows))):
                if n == 0 and i + _AHEAD < len(rows):
                    _fetch(search.stored, rows[i + _AHEAD])
                consider(search, q, rows[i])


@compiled
def accept(search: Search, queries: Array, rows: Array, distances: Array) -> None:
    """Like `refine_all`, given the matrix of distances."""
    for i in range(len(queries)):
        for j in range(len(rows)):
            offer(search, queries[i], rows[j], distances[i, j])
