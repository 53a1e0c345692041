"""Metrics built on the dot product: cosine, pearson, dot and tanimoto."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numba import njit

from nearflow.metrics.arithmetic import inlined, ordinary, peak, plus, unit, wide
from nearflow.metrics.counting import cosine_of_bits, jaccard_of_bits
from nearflow.metrics.metric import TRUE_METRIC, Axioms, BuiltIn, blamed, zero_rows
from nearflow.vectors import Array, Kind, Vectors


@inlined
def _centre(a: Array, scale: float) -> tuple[float, float]:
    """The mean as two terms, the first value and the rest, so that a large common offset cancels exactly."""
    first, total = wide(a[0]) * scale, 0.0
    for i in range(len(a)):
        total = plus(total, wide(a[i]) * scale - first)
    return first, total / len(a)


@inlined
def _products(a: Array, a_scale: float, b: Array, b_scale: float, centred: bool) -> tuple[float, float, float]:
    """a·b, a·a and b·b."""
    a_first, a_rest = _centre(a, a_scale) if centred else (0.0, 0.0)
    b_first, b_rest = _centre(b, b_scale) if centred else (0.0, 0.0)
    ab = aa = bb = 0.0
    for i in range(len(a)):
        x, y = wide(a[i]) * a_scale - a_first - a_rest, wide(b[i]) * b_scale - b_first - b_rest
        ab, aa, bb = plus(ab, x * y), plus(aa, x * x), plus(bb, y * y)
    return ab, aa, bb


@inlined
def _cosine(a: Array, b: Array, centred: bool) -> float:
    """Exactly 1 for a vector and itself, since the three sums are then one number s, and √(s·s) rounds to s."""
    ab, aa, bb = _products(a, 1.0, b, 1.0, centred)
    if a.itemsize == 8 and not (ordinary(aa) and ordinary(bb)):
        ab, aa, bb = _products(a, unit(peak(a)), b, unit(peak(b)), centred)
    return min(max(ab / math.sqrt(aa * bb), -1.0), 1.0)


@inlined
def cosine(a: Array, b: Array, params: Any) -> float:
    return 1 - _cosine(a, b, False)


@inlined
def cosine_similarity(a: Array, b: Array, params: Any) -> float:
    return _cosine(a, b, False)


@inlined
def pearson(a: Array, b: Array, params: Any) -> float:
    return 1 - _cosine(a, b, True)


@inlined
def pearson_similarity(a: Array, b: Array, params: Any) -> float:
    return _cosine(a, b, True)


@inlined
def dot(a: Array, b: Array, params: Any) -> float:
    total = _products(a, 1.0, b, 1.0, False)[0]
    if a.itemsize == 4 or math.isfinite(total):
        return -total
    a_scale, b_scale = unit(peak(a)), unit(peak(b))  # Terms overflowed, but they may cancel.
    return -_products(a, a_scale, b, b_scale, False)[0] / a_scale / b_scale


@inlined
def _gaps_and_products(a: Array, b: Array, scale: float) -> tuple[float, float]:
    apart = shared = 0.0
    for i in range(len(a)):
        x, y = wide(a[i]) * scale, wide(b[i]) * scale
        apart, shared = plus(apart, (x - y) * (x - y)), plus(shared, x * y)
    return apart, shared


@inlined
def _apart_and_shared(a: Array, b: Array) -> tuple[float, float]:
    """In proportion to ‖a − b‖² and a·b, whose sum is ‖a‖² + ‖b‖² − a·b. Two zero vectors count as equal."""
    apart, shared = _gaps_and_products(a, b, 1.0)
    if a.itemsize == 8 and not ordinary(apart + shared):
        apart, shared = _gaps_and_products(a, b, unit(max(peak(a), peak(b))))
    return (apart, shared) if apart else (0.0, 1.0)


@inlined
def tanimoto(a: Array, b: Array, params: Any) -> float:
    apart, shared = _apart_and_shared(a, b)
    return apart / (apart + shared)


@inlined
def tanimoto_similarity(a: Array, b: Array, params: Any) -> float:
    apart, shared = _apart_and_shared(a, b)
    return shared / (apart + shared)


def _zero(vectors: Vectors) -> dict[int, str]:
    return blamed(zero_rows(vectors), "a zero vector has no cosine distance")


def _constant(vectors: Vectors) -> dict[int, str]:
    rows = np.asarray(vectors)
    return blamed(np.all(rows == rows[:, :1], axis=1), "a constant vector has no pearson distance")


class _Angular(BuiltIn):
    def _matrix(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        """Each row is centred and normalised once rather than for each pair, which leaves a matrix product."""
        if kind != "dense":
            return self.between(A, B, kind)
        a, b, centred = np.asarray(A), np.asarray(B), self.name == "pearson"
        distances: Array = _normalised(a, centred) @ _normalised(b, centred).T
        _complement(distances, a, b, centred)
        return distances


@njit(cache=True, nogil=True, error_model="numpy")
def _normalised(rows: Array, centred: bool) -> Array:
    normalised = np.empty(rows.shape)
    for i, row in enumerate(rows):
        scale = unit(peak(row))
        first, rest = _centre(row, scale) if centred else (0.0, 0.0)
        inverse = 1 / math.sqrt(_products(row, scale, row, scale, centred)[1])
        for j in range(len(row)):
            normalised[i, j] = (row[j] * scale - first - rest) * inverse
    return normalised


@njit(cache=True, nogil=True, error_model="numpy")
def _complement(cosines: Array, a: Array, b: Array, centred: bool) -> None:
    """Turn cosines into distances. Those near 0 or 2 are measured anew, so that the edges are exact."""
    for i, line in enumerate(cosines):
        for j in range(len(line)):
            line[j] = 1 - (line[j] if abs(line[j]) < 1 - 1e-9 else _cosine(a[i], b[j], centred))


_ANGULAR = Axioms(non_negative=True, symmetric=True)
COSINE = _Angular("cosine", cosine, _ANGULAR, ("dense", "sparse", "bits"), cosine_of_bits, _zero)
PEARSON = _Angular("pearson", pearson, _ANGULAR, ("dense",), edges=_constant)
DOT = BuiltIn("dot", dot, Axioms(symmetric=True))
TANIMOTO = BuiltIn(
    "tanimoto", tanimoto, replace(TRUE_METRIC, triangle=False), ("dense", "sparse", "bits"), jaccard_of_bits
)
