"""A segment of the inverted index: for each feature, the rows that have it."""

import math
from typing import NamedTuple

import numpy as np

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import pointer
from nearflow.index.sparse.overlaps import SLACK, UNDERFLOW, Rule, Weighed
from nearflow.index.table.storage import Operand
from nearflow.vectors import Array, offsets_of

SLOTS = 2**15  # The most rows in a segment: a slot fits 16 bits, and a sum for each fits the second cache.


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


def built(rows: Array, places: Array, radii: Array, terms: Weighed, rule: Rule) -> Segment:
    entries = terms.weights
    features, numbers = np.unique(entries.features, return_inverse=True)
    order = np.sort(numbers << 32 | np.arange(len(numbers))) & 2**32 - 1  # Stable, and faster than a stable sort.
    starts = offsets_of(np.bincount(numbers, minlength=len(features)))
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
def cost_limit(reach: float, power: float) -> float:
    """The greatest cost, or ratio, at a distance within reach. An infinite cost is always above it."""
    if power == 0:
        return 0.0
    limit = reach if power == 1 else math.pow(max(reach, 0.0) * (1 + SLACK), power)
    return min(max(limit * (1 + SLACK), limit * (1 - SLACK)) + UNDERFLOW, 1e308)


@compiled
def _fill_limits(limits: Array, radii: Array, power: float) -> None:
    for i in range(len(radii)):
        limits[i] = cost_limit(radii[i], power)
