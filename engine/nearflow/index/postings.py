"""A segment of the inverted index, and the scan of one. `overlaps.py` has the bound that the scan tests."""

import math
from typing import NamedTuple

import numpy as np

from nearflow.index.compiling import compiled, inner
from nearflow.index.native import pointer
from nearflow.index.overlaps import BOTH, EQUAL, OVERLAP, PRODUCT, SLACK, UNDERFLOW, Rule, Weighed
from nearflow.index.refine import Search, refine
from nearflow.index.storage import Operand
from nearflow.vectors import Array

SLOTS = 2**15  # The most rows in a segment: a slot fits 16 bits, and a sum for each fits the second cache.
_CHUNK = 64  # Slots that are tested at once.
_EAGER = 8  # Candidates that wait to be measured; each may tighten the bound for the rest.
_FEW = 8  # With less than one posting for this many rows, following the postings again beats a sweep.


class Segment(NamedTuple):
    """Rows lie in slots, in order of (place, born). Only `rows` ever changes."""

    rows: Array  # by slot; -1 once removed.
    places: Array  # by slot
    masses: Array  # by slot
    limits: Array  # by slot, from the row's radius. Empty unless rows are standing queries.
    least_mass: float
    features: Array  # Distinct and ascending. Feature i has the postings `starts[i] : starts[i + 1]`,
    starts: Array
    slots: Array  # which are ascending,
    weights: Array  # each with a weight.


class Probes(NamedTuple):
    offsets: Array
    features: Array
    weights: Array
    masses: Array
    floors: Array
    places: Array


class Scratch(NamedTuple):
    shared: Array  # by slot, and zero between queries.
    taken: Array  # by slot, and False between queries: whether it has had its turn.
    spans: Array  # by feature of the query: where its postings start and end.
    pairs: Array


def built(rows: Array, places: Array, radii: Array, terms: Weighed, rule: Rule) -> Segment:
    entries = terms.weights
    features, numbers = np.unique(entries.features, return_inverse=True)
    order = np.sort(numbers << 32 | np.arange(len(numbers))) & 2**32 - 1  # Stable, and faster than a stable sort.
    starts = np.zeros(len(features) + 1, np.int32)
    np.cumsum(np.bincount(numbers, minlength=len(features)), out=starts[1:])
    slots = np.repeat(np.arange(len(rows), dtype=np.uint16), np.diff(entries.offsets))[order]
    limits = np.empty(len(radii))
    _fill_limits(limits, radii, rule.power)
    least = float(terms.masses.min())
    return Segment(rows, places, terms.masses, limits, least, features, starts, slots, entries.values[order])


@compiled
def count_entries(stored: Operand, rows: Array, lengths: Array) -> None:
    for i, row in enumerate(rows):
        lengths[i] = pointer(stored.ends, np.int64)[row] - pointer(stored.starts, np.int64)[row]


@inner
def _limit(reach: float, power: float) -> float:
    """The greatest cost, or ratio, at a distance within reach."""
    if power == 0:
        return 0.0
    limit = reach if power == 1 else math.pow(max(reach, 0.0) * (1 + SLACK), power)
    return max(limit * (1 + SLACK), limit * (1 - SLACK)) + UNDERFLOW


@compiled
def _fill_limits(limits: Array, radii: Array, power: float) -> None:
    for i in range(len(radii)):
        limits[i] = _limit(radii[i], power)


@inner
def _ruled_out(masses: float, shared: float, limit: float, ratio: bool) -> bool:
    if ratio:  # A union that underflows proves nothing.
        return (masses > 0) & (masses - shared > limit * (masses * (1 + 4 * SLACK) - shared / 2 + 4 * UNDERFLOW))
    return masses - shared > limit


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
        start = end = np.int64(0)
        found = _first_from(features, 0, len(features), probes.features[first + n])
        if found < len(features) and features[found] == probes.features[first + n]:
            start, end = np.int64(segment.starts[found]), np.int64(segment.starts[found + 1])
            if high - low < len(segment.rows):
                start, end = _first_from(segment.slots, start, end, low), _first_from(segment.slots, start, end, high)
            _gather(segment, start, end, probes.weights[first + n], gain, scratch.shared)
        scratch.spans[n, 0], scratch.spans[n, 1] = start, end
        postings += end - start
    return postings


@inner
def _passes(segment: Segment, slot: int, mass: float, shared: float, limit: float, ratio: bool) -> bool:
    if len(segment.limits):
        limit = min(limit, segment.limits[slot])
    return not _ruled_out(mass + segment.masses[slot], shared, limit, ratio)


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
def _follow(search: Search, segment: Segment, probes: Probes, q: int, rule: Rule, scratch: Scratch) -> None:
    """Give each slot that shares a feature with the query its turn."""
    count, limit = np.int64(0), _limit(search.bounds[q], rule.power)
    for n in range(probes.offsets[q + 1] - probes.offsets[q]):
        for i in range(scratch.spans[n, 0], scratch.spans[n, 1]):
            slot = segment.slots[i]
            fresh, scratch.taken[slot] = not scratch.taken[slot], True
            if fresh & _passes(segment, slot, probes.masses[q], scratch.shared[slot], limit, rule.ratio):
                count = _offer(search, q, segment.rows[slot], scratch.pairs, count)
                limit = limit if count else _limit(search.bounds[q], rule.power)
    refine(search, scratch.pairs, count)


@inner
def _too_late(search: Search, q: int, row: int, floor: float) -> bool:
    """Whether no row at `floor` or beyond can enter the answer, unless it was born before this one."""
    ask = search.asks[q]
    if search.bounds[q] != floor or ask.count < ask.k or ask.groups or row < 0:
        return bool(search.bounds[q] < floor)
    return bool(search.born[row] > search.born[int(pointer(ask.entries, np.float64)[1])])


@compiled
def _sweep(
    search: Search,
    segment: Segment,
    q: int,
    mass: float,
    floor: float,
    low: int,
    high: int,
    rule: Rule,
    scratch: Scratch,
) -> None:
    """Give each slot that has not had it its turn. None of them is nearer than `floor`."""
    count, limit, shared = np.int64(0), _limit(search.bounds[q], rule.power), scratch.shared
    for start in range(low, high, _CHUNK):
        slots, passing = range(np.uint64(start), np.uint64(min(start + _CHUNK, high))), 0
        for slot in slots:
            passing += _passes(segment, slot, mass, shared[slot], limit, rule.ratio)
        if not passing:
            continue
        for slot in range(np.uint64(start), np.uint64(min(start + _CHUNK, high))):
            if _passes(segment, slot, mass, shared[slot], limit, rule.ratio) and not scratch.taken[slot]:
                if _too_late(search, q, segment.rows[slot], floor):
                    return refine(search, scratch.pairs, count)
                count = _offer(search, q, segment.rows[slot], scratch.pairs, count)
                limit = limit if count else _limit(search.bounds[q], rule.power)
    return refine(search, scratch.pairs, count)


@compiled
def scan(search: Search, segment: Segment, probes: Probes, queries: Array, rule: Rule, scratch: Scratch) -> None:
    for q in queries:
        low = _first_from(segment.places, 0, len(segment.rows), probes.places[q])
        high = _first_from(segment.places, low, len(segment.rows), probes.places[q] + 1)
        if low == high:
            continue
        mass, floor = probes.masses[q], probes.floors[q]
        if _accumulate(segment, probes, q, low, high, rule.gain, scratch) * _FEW > high - low:
            _sweep(search, segment, q, mass, -math.inf, low, high, rule, scratch)
            for slot in range(np.uint64(low), np.uint64(high)):
                scratch.shared[slot] = 0.0
            continue
        _follow(search, segment, probes, q, rule, scratch)
        limit = _limit(search.bounds[q], rule.power)
        if floor < math.inf and not _ruled_out(mass + segment.least_mass, 0.0, limit, rule.ratio):
            _sweep(search, segment, q, mass, floor, low, high, rule, scratch)
        for n in range(probes.offsets[q + 1] - probes.offsets[q]):
            for i in range(scratch.spans[n, 0], scratch.spans[n, 1]):
                scratch.shared[segment.slots[i]], scratch.taken[segment.slots[i]] = 0.0, False
