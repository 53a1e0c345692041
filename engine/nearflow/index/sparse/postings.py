"""Scans a segment of the inverted index. `overlaps.py` has the bound that it tests.

A query first sums its gains over its postings. If these are few it follows them again to test the slots that it
touched, and looks at the others only while one of them could still matter. If they are many it sweeps all slots.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import pointer
from nearflow.index.searching.refine import Search, refine
from nearflow.index.sparse.overlaps import BOTH, EQUAL, OVERLAP, PRODUCT, SLACK, UNDERFLOW, Rule
from nearflow.index.sparse.segments import Segment, cost_limit
from nearflow.metrics.arithmetic import larger
from nearflow.vectors import Array

CHUNK = 64  # Slots that a sweep can pass over at once.
_MOST_SEEDS = 100
_EAGER = 8  # Candidates that wait to be measured; each may tighten the bound for the rest.
_FEW = 24  # With less than one posting for this many rows, following the postings again beats a sweep.


class Probes(NamedTuple):
    offsets: Array
    features: Array
    weights: Array
    masses: Array
    floors: Array
    deciding: Array
    places: Array


class Scratch(NamedTuple):
    shared: Array  # by slot, and zero between queries.
    taken: Array  # by slot, and False between queries: whether it has had its turn.
    minima: Array  # by chunk
    spans: Array  # by feature of the query: where its postings start and end.
    pairs: Array


class Stretch(NamedTuple):
    """The slots of one space."""

    low: int
    high: int
    floor: float  # No row that has yet to have its turn is nearer.


@inner
def _cost(masses: float, shared: float, ratio: bool) -> float:
    """Finite, or −inf where overflow or underflow has left nothing to go by."""
    cost = masses - shared
    if ratio:
        cost = cost / (masses * (1 + 4 * SLACK) - shared / 2 + 4 * UNDERFLOW) if masses > 0 else -math.inf
    return cost if cost < math.inf else -math.inf


@inner
def _first_from(values: Array, low: int, high: int, wanted: int) -> int:
    """The first index in a sorted range whose value is at least `wanted`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[np.uint64(middle)] < wanted else (low, middle)
    return low


@inner
def _gather(segment: Segment, start: int, end: int, u: float, gain: int, shared: Array) -> None:
    for i in range(np.uint64(start), np.uint64(end)):
        v = segment.weights[i]
        if gain == PRODUCT:
            shared[segment.slots[i]] += 2 * u * v
        elif gain == OVERLAP:
            shared[segment.slots[i]] += abs(u) + abs(v) - abs(u - v)
        elif gain == BOTH:
            shared[segment.slots[i]] += u + v
        elif gain == EQUAL:
            shared[segment.slots[i]] += 1.0 + (u == v)


@inner
def _accumulate(segment: Segment, probes: Probes, q: int, low: int, high: int, gain: int, scratch: Scratch) -> int:
    """Sum the gains for the slots from `low` to `high`, and count the postings."""
    postings, features, first = 0, segment.features, probes.offsets[q]
    for n in range(probes.offsets[q + 1] - first):
        start = end = 0
        found = _first_from(features, 0, len(features), probes.features[first + n])
        if found < len(features) and features[found] == probes.features[first + n]:
            start, end = segment.starts[found], segment.starts[found + 1]
            if high - low < len(segment.rows):
                start, end = _first_from(segment.slots, start, end, low), _first_from(segment.slots, start, end, high)
            _gather(segment, start, end, probes.weights[first + n], gain, scratch.shared)
        scratch.spans[n, 0], scratch.spans[n, 1] = start, end
        postings += end - start
    return postings


@inner
def _slot_cost(segment: Segment, slot: Any, mass: float, ratio: bool, scratch: Scratch) -> float:
    """Infinite if the slot has had its turn, or the query lies beyond the row's own radius."""
    cost = _cost(mass + segment.masses[slot], scratch.shared[slot], ratio)
    if len(segment.limits):
        cost = math.inf if cost > segment.limits[slot] else cost
    return math.inf if scratch.taken[slot] else cost


@inner
def _offer(search: Search, q: int, row: int, pairs: Array, count: int) -> int:
    """Add a candidate to those that wait, and return their number."""
    pairs[count, 0], pairs[count, 1] = q, row
    count += row >= 0
    if count < _EAGER:
        return count
    refine(search, pairs, count)
    return 0


@compiled
def _follow(search: Search, segment: Segment, q: int, mass: float, spans: Array, rule: Rule, scratch: Scratch) -> None:
    """Give each slot in these spans of postings its turn."""
    count, limit = 0, cost_limit(search.bounds[q], rule.power)
    for n in range(len(spans)):
        for i in range(spans[n, 0], spans[n, 1]):
            slot = segment.slots[i]
            if _slot_cost(segment, slot, mass, rule.ratio, scratch) <= limit:
                count = _offer(search, q, segment.rows[slot], scratch.pairs, count)
                limit = limit if count else cost_limit(search.bounds[q], rule.power)
            scratch.taken[slot] = True
    refine(search, scratch.pairs, count)


@inner
def _too_late(search: Search, q: int, row: int, floor: float) -> bool:
    """Whether no row at `floor` or beyond can enter the answer, unless it was born before this one."""
    ask = search.asks[q]
    if search.bounds[q] != floor or ask.count < ask.k or ask.groups or row < 0:
        return bool(search.bounds[q] < floor)
    return bool(search.born[row] > search.born[int(pointer(ask.entries, np.float64)[1])])


@compiled
def _price(segment: Segment, mass: float, low: int, high: int, ratio: bool, scratch: Scratch) -> None:
    """Replace the sum of each slot by its cost, and note the least of each chunk."""
    for chunk, start in enumerate(range(low, high, CHUNK)):
        negated_least = -math.inf
        for slot in range(np.uint64(start), np.uint64(min(start + CHUNK, high))):
            cost = _slot_cost(segment, slot, mass, ratio, scratch)
            scratch.shared[slot], negated_least = cost, larger(negated_least, -cost)
        scratch.minima[chunk] = -negated_least


@inner
def _kth_least(values: Array, count: int, k: int) -> float:
    """Of the distinct values among the first `count`."""
    least = -math.inf
    for _ in range(k):
        negated = -math.inf
        for i in range(count):
            negated = larger(negated, -values[i] if values[i] > least else -math.inf)
        least = -negated
    return least


@compiled
def _harvest(
    search: Search, segment: Segment, q: int, part: Stretch, ceiling: float, power: float, scratch: Scratch
) -> None:
    """Give each priced slot that costs at most `ceiling` its turn."""
    count, limit = 0, min(cost_limit(search.bounds[q], power), ceiling)
    for chunk, start in enumerate(range(part.low, part.high, CHUNK)):
        if scratch.minima[chunk] > limit:
            continue
        for slot in range(np.uint64(start), np.uint64(min(start + CHUNK, part.high))):
            if scratch.shared[slot] <= limit:
                if _too_late(search, q, segment.rows[slot], part.floor):
                    return refine(search, scratch.pairs, count)
                scratch.shared[slot] = math.inf
                count = _offer(search, q, segment.rows[slot], scratch.pairs, count)
                limit = limit if count else min(cost_limit(search.bounds[q], power), ceiling)
    return refine(search, scratch.pairs, count)


@compiled
def _sweep(search: Search, segment: Segment, q: int, mass: float, part: Stretch, rule: Rule, scratch: Scratch) -> None:
    """Give each slot that has not had it its turn. A query that has no bound yet gets one from the cheapest first."""
    _price(segment, mass, part.low, part.high, rule.ratio, scratch)
    ask, chunks = search.asks[q], (part.high - part.low + CHUNK - 1) // CHUNK
    if ask.count < ask.k <= min(chunks, _MOST_SEEDS) and part.floor == -math.inf:
        _harvest(search, segment, q, part, _kth_least(scratch.minima, chunks, ask.k), rule.power, scratch)
    _harvest(search, segment, q, part, math.inf, rule.power, scratch)
    for slot in range(np.uint64(part.low), np.uint64(part.high)):
        scratch.shared[slot] = 0.0


@compiled
def scan(search: Search, segment: Segment, probes: Probes, queries: Array, rule: Rule, scratch: Scratch) -> None:
    for q in queries:
        low = _first_from(segment.places, 0, len(segment.rows), probes.places[q])
        high = _first_from(segment.places, low, len(segment.rows), probes.places[q] + 1)
        if low == high:
            continue
        mass, floor, deciding = probes.masses[q], probes.floors[q], probes.deciding[q]
        spans = scratch.spans[: probes.offsets[q + 1] - probes.offsets[q]]
        many = _accumulate(segment, probes, q, low, high, rule.gain, scratch) * _FEW > high - low
        if many and deciding < 0:
            _sweep(search, segment, q, mass, Stretch(low, high, -math.inf), rule, scratch)
            continue
        _follow(search, segment, q, mass, spans if deciding < 0 else spans[deciding : deciding + 1], rule, scratch)
        cheapest = _cost(mass + segment.least_mass, 0.0, rule.ratio) if deciding < 0 else -math.inf
        if floor < math.inf and floor <= search.bounds[q] and cheapest <= cost_limit(search.bounds[q], rule.power):
            _sweep(search, segment, q, mass, Stretch(low, high, floor), rule, scratch)
        for n in range(len(spans)):
            for i in range(spans[n, 0], spans[n, 1]):
                scratch.shared[segment.slots[i]], scratch.taken[segment.slots[i]] = 0.0, False
