"""Bounds each sparse metric by sums over the features that two vectors share.

Every value has a weight and every vector a mass. With `shared` the sum of a gain over the features in common,

    cost = mass(a) + mass(b) − shared

is at most the distance to some power. Under a ratio metric, cost / (cost + shared / 2) is at most the distance. Masses
give way by SLACK, which covers the rounding of all these sums; one that overflows is NaN, which rules nothing out.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearflow.metrics.metric import Metric
from nearflow.vectors import Array, Sparse, offsets_of

# The gain of a shared feature with weights u and v.
PRODUCT = 0  # 2·u·v
OVERLAP = 1  # |u| + |v| − |u − v|
BOTH = 2  # u + v: all that the feature adds to the masses.
EQUAL = 3  # 1, and 1 more if u = v.

SLACK = 1e-9
UNDERFLOW = 1e-290
_PEAK_POWER = 32.0  # Stands in for chebyshev's infinite order.
_NOTHING = -(2**63)  # A feature for empty vectors to share.


class Rule(NamedTuple):
    gain: int
    power: float  # 0 if the cost is 0 at any finite distance.
    ratio: bool


@dataclass(frozen=True, slots=True)
class Weighed:
    weights: Sparse  # float64
    masses: Array
    floors: Array  # No vector that shares no feature with this one is nearer, as the kernel rounds it.


def rule_for(metric: Metric) -> Rule:
    if (p := _order(metric)) is not None:
        gain = PRODUCT if p == 2 else OVERLAP if p <= 1 else BOTH
        return Rule(gain, 1.0 if metric.name == "sqeuclidean" else min(p, _PEAK_POWER), False)
    gain = EQUAL if metric.name == "hamming" else PRODUCT
    return Rule(gain, 0.0 if metric.name.endswith("kl") else 1.0, metric.name in ("jaccard", "tanimoto"))


def weighed(metric: Metric, vectors: Sparse, *, query_side: bool) -> Weighed:
    """`query_side` is whether these are the metric's a rather than its b."""
    rows = _never_empty(_from_zero(vectors)) if rule_for(metric).ratio else _from_zero(vectors)
    with np.errstate(all="ignore"):
        weights, masses, floors = _terms(metric, rows, query_side)
        masses = np.where(np.abs(masses) < 1e300, masses - SLACK * np.abs(masses) - UNDERFLOW, math.nan)
    return Weighed(Sparse(rows.offsets, rows.features, weights), masses, np.zeros(len(rows)) + floors)


def deciding(metric: Metric, vectors: Sparse) -> Array:
    """For each vector, an entry such that any row without that feature is at the floor or beyond, or else −1.

    Under chebyshev it is the largest. Many rows tie exactly at the floor, and only the earliest need be measured.
    """
    if metric.p != math.inf:
        return np.full(len(vectors), -1)
    rows, lengths = _from_zero(vectors), np.diff(vectors.offsets)
    peaks = np.repeat(_reduced(np.maximum, np.abs(rows.values), rows), lengths)
    last_peaks = _reduced(np.maximum, np.arange(len(peaks)) * (np.abs(rows.values) == peaks), rows)
    return np.where(lengths > 0, last_peaks - rows.offsets[:-1], -1).astype(np.int64)


def _from_zero(vectors: Sparse) -> Sparse:
    first, last = vectors.offsets[0], vectors.offsets[-1]
    return Sparse(vectors.offsets - first, vectors.features[first:last], vectors.values[first:last].astype(np.float64))


def _order(metric: Metric) -> float | None:
    return 2.0 if metric.name == "sqeuclidean" else metric.p


def _terms(metric: Metric, rows: Sparse, query_side: bool) -> tuple[Array, Array, Array | float]:
    values, lengths = rows.values, np.diff(rows.offsets)
    if (p := _order(metric)) is not None:
        return _norm_terms(rows, p)
    match metric.name:
        case "cosine":  # Unit vectors over √2, so that the cost is 1 − cos.
            scaled = values / np.repeat(_reduced(np.maximum, np.abs(values), rows), lengths)
            norms = np.sqrt(2 * _reduced(np.add, scaled**2, rows))
            return scaled / np.repeat(norms, lengths), np.full(len(rows), 0.5), 1.0
        case "dot":  # The masses only cover rounding, since |a·b| <= (‖a‖² + ‖b‖²) / 2.
            squares = _reduced(np.add, values**2, rows)
            return values * math.sqrt(0.5), np.where(squares < 1e300, -SLACK * squares, math.nan), 0.0
        case "tanimoto":
            return values, _reduced(np.add, values**2, rows), 1.0
        case "jaccard":
            return np.ones(len(values)), lengths * 1.0, 1.0
        case "hamming":
            return values, lengths * 1.0, 0.0
        case "kl":  # Finite only if b has every feature of a.
            return np.ones(len(values)), lengths * (2.0 if query_side else 0.0), math.inf
    return np.ones(len(values)), lengths * 1.0, math.inf  # symmetric_kl: finite only if both have the same features.


def _norm_terms(rows: Sparse, p: float) -> tuple[Array, Array, Array]:
    magnitudes = np.abs(rows.values)
    floors = _reduced(np.maximum, magnitudes, rows) * (p == math.inf)
    if p in (1, 2):
        return rows.values, _reduced(np.add, magnitudes**p, rows), floors
    # Below 1, |a − b|ᵖ >= ||a|ᵖ − |b|ᵖ|. Above, shared features count for nothing.
    weights = magnitudes ** min(p, _PEAK_POWER)
    if p > _PEAK_POWER:  # Each vector's unshared weights then add up to at most half the widest gap to that power.
        lengths = np.diff(rows.offsets)
        weights /= 2 * np.repeat(lengths, lengths)
    return weights, _reduced(np.add, weights, rows), floors


def _reduced(operation: np.ufunc, values: Array, rows: Sparse) -> Array:
    """One value for each row, and 0 for an empty one."""
    results, filled = np.zeros(len(rows)), np.diff(rows.offsets) > 0
    results[filled] = operation.reduceat(values, rows.offsets[:-1][filled])
    return results


def _never_empty(rows: Sparse) -> Sparse:
    """Two empty vectors are at distance 0, like any two that are equal."""
    lengths = np.diff(rows.offsets)
    if lengths.all():
        return rows
    gaps = rows.offsets[:-1][lengths == 0]
    features, values = np.insert(rows.features, gaps, _NOTHING), np.insert(rows.values, gaps, 1.0)
    return Sparse(offsets_of(np.maximum(lengths, 1)), features, values)
