"""Keeps the nearest rows that one query has met.

Entries are pairs of float64, (distance, row), in memory from the C library that grows with the hits. Up to k they are
only appended; from then on they are a heap with the worst, by (distance, born), on top.
"""

import math
from typing import Any

import numpy as np

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import free, int64, pointer, realloc
from nearflow.vectors import Array

# One record a query. `mask`, `groups` and `entries` are addresses, or 0.
ASK = np.dtype(
    [
        (field, np.int64)
        for field in ("k", "at", "mask", "groups", "excluded_start", "excluded_end", "entries", "count", "room", "kept")
    ]
)
_BUCKETS = 3  # For each entry.
_SHORT = 16  # Up to this many entries, sorting by insertion beats a heap.


@inner
def _after(distance: float, row: float, other_distance: float, other_row: float, born: Array) -> bool:
    if distance == other_distance:
        return bool(born[int(row)] > born[int(other_row)])
    return distance > other_distance


@compiled
def _sink(address: int, count: int, hole: int, distance: float, row: float, born: Array) -> None:
    """Put an entry at `hole` or below it, where the heap is in order."""
    entries = pointer(address, np.float64)
    while 2 * hole + 1 < count:
        child = 2 * hole + 1
        if child + 1 < count:
            i = 2 * child
            child += _after(entries[i + 2], entries[i + 3], entries[i], entries[i + 1], born)
        if not _after(entries[2 * child], entries[2 * child + 1], distance, row, born):
            break
        entries[2 * hole], entries[2 * hole + 1] = entries[2 * child], entries[2 * child + 1]
        hole = child
    entries[2 * hole], entries[2 * hole + 1] = distance, row


@inner
def _heapify(address: int, count: int, born: Array) -> None:
    entries = pointer(address, np.float64)
    for hole in range(count // 2 - 1, -1, -1):
        _sink(address, count, hole, entries[2 * hole], entries[2 * hole + 1], born)


@compiled
def _sort_few(address: int, count: int, born: Array) -> None:
    entries = pointer(address, np.float64)
    if count > _SHORT:
        _heapify(address, count, born)
        for last in range(count - 1, 0, -1):
            distance, row = entries[2 * last], entries[2 * last + 1]
            entries[2 * last], entries[2 * last + 1] = entries[0], entries[1]
            _sink(address, last, int64(0), distance, row, born)
        return
    for i in range(1, count):
        distance, row, j = entries[2 * i], entries[2 * i + 1], 2 * i
        while j and _after(entries[j - 2], entries[j - 1], distance, row, born):
            entries[j], entries[j + 1] = entries[j - 2], entries[j - 1]
            j -= 2
        entries[j], entries[j + 1] = distance, row


@inner
def _resized(address: int, size: int) -> int:
    resized: int = realloc(address, size)
    if not resized:
        raise MemoryError
    return resized


@compiled
def _sort(address: int, count: int, born: Array) -> None:
    """Deal the entries into buckets by distance, then sort each: comparisons are mostly mispredicted branches."""
    entries, low, high = pointer(address, np.float64), math.inf, -math.inf
    for i in range(count if count > _SHORT else 0):
        low, high = min(low, entries[2 * i]), max(high, entries[2 * i])
    buckets = _BUCKETS * count
    if not 1e-300 < high - low < math.inf:
        _sort_few(address, count, born)
        return
    scale, scratch = (buckets - 1) / (high - low), _resized(int64(0), 16 * count + 4 * buckets)
    dealt, starts = pointer(scratch, np.float64), pointer(scratch + 16 * count, np.int32)
    for bucket in range(buckets):
        starts[bucket] = 0
    for i in range(count):
        dealt[2 * i], dealt[2 * i + 1] = entries[2 * i], entries[2 * i + 1]
        starts[int((entries[2 * i] - low) * scale)] += 1
    end = 0
    for bucket in range(buckets):
        end += starts[bucket]
        starts[bucket] = end
    for i in range(count):
        bucket = int((dealt[2 * i] - low) * scale)
        starts[bucket] -= 1
        entries[2 * starts[bucket]], entries[2 * starts[bucket] + 1] = dealt[2 * i], dealt[2 * i + 1]
    for bucket in range(buckets - 1, -1, -1):
        if end - starts[bucket] > 1:
            _sort_few(address + 16 * starts[bucket], end - starts[bucket], born)
        end = starts[bucket]
    free(scratch)


@compiled
def _keep_groups(ask: Any, born: Array) -> None:
    """Sort, then keep the first entry of each of the first k groups."""
    _sort(ask.entries, ask.count, born)
    size = 2 * ask.count + 1
    address = _resized(int64(0), 8 * size)
    seen, entries, groups = pointer(address, np.int64), pointer(ask.entries, np.float64), pointer(ask.groups, np.int64)
    for i in range(size):
        seen[i] = -1
    kept = 0
    for i in range(ask.count):
        group = groups[int(entries[2 * i + 1])]
        bucket = group * 0x1E3779B97F4A7C15 % size
        while seen[bucket] != -1 and seen[bucket] != group:
            bucket = (bucket + 1) % size
        if kept < ask.k and (group == -1 or seen[bucket] == -1):
            seen[bucket] = group
            entries[2 * kept], entries[2 * kept + 1] = entries[2 * i], entries[2 * i + 1]
            kept += 1
    free(address)
    ask.count = ask.kept = kept


@compiled
def keep(ask: Any, distance: float, row: int, bound: float, born: Array) -> float:
    """Consider a row at a distance <= `bound`, and return the new bound: no row beyond it can be in the answer."""
    if ask.count == ask.k and not ask.groups:
        entries = pointer(ask.entries, np.float64)
        if _after(entries[0], entries[1], distance, float(row), born):
            _sink(ask.entries, ask.count, int64(0), distance, float(row), born)
        return float(entries[0])
    if ask.count == ask.room:
        ask.room = max(2 * ask.room, _SHORT)
        ask.entries = _resized(ask.entries, 16 * ask.room)
    entries = pointer(ask.entries, np.float64)
    entries[2 * ask.count], entries[2 * ask.count + 1] = distance, row
    ask.count += 1
    if ask.groups:  # Repeats of a group pile up for a while, which keeps the cost of an entry logarithmic.
        if ask.count > ask.kept + ask.kept // 2 + 4:
            _keep_groups(ask, born)
            return float(entries[2 * ask.k - 2]) if ask.count == ask.k else bound
    elif ask.count == ask.k:
        _heapify(ask.entries, ask.count, born)
        return float(entries[0])
    return bound


@inner
def loses_ties(ask: Any, row: int, born: Array) -> bool:
    """Whether a query has its k rows, and keeps the worst of them rather than this one at the same distance."""
    return bool(ask.count == ask.k and not ask.groups and born[row] > born[int(pointer(ask.entries, np.float64)[1])])


@compiled
def settle(asks: Array, born: Array, offsets: Array) -> int:
    """Bring each query's entries into their final order, and count them."""
    offsets[0] = 0
    for q in range(len(asks)):
        if asks[q].groups:
            _keep_groups(asks[q], born)
        else:
            _sort(asks[q].entries, asks[q].count, born)
        offsets[q + 1] = offsets[q] + asks[q].count
    return int(offsets[len(asks)])


@compiled
def drain(asks: Array, distances: Array, rows: Array) -> None:
    """Copy out as many entries as there is room for, and free them all."""
    end = 0
    for q in range(len(asks)):
        entries = pointer(asks[q].entries, np.float64)
        for i in range(min(asks[q].count, len(rows) - end)):
            distances[end], rows[end] = entries[2 * i], entries[2 * i + 1]
            end += 1
        free(asks[q].entries)
        asks[q].entries = asks[q].count = 0
