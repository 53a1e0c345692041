"""Norms of the difference: euclidean, sqeuclidean, manhattan, chebyshev and minkowski."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numba import njit

from nearflow.errors import UsageError
from nearflow.metrics.arithmetic import decay, inlined, larger, log_ratio, ordinary, plus, unit, wide
from nearflow.metrics.metric import TRUE_METRIC, BuiltIn
from nearflow.vectors import Array, Kind, Vectors

_SHORT, _BLOCK_ROWS = 64, 256


@inlined
def _squares(a: Array, b: Array, scale: float) -> float:
    total = 0.0
    for i in range(len(a)):
        gap = (wide(a[i]) - wide(b[i])) * scale
        total = plus(total, gap * gap)
    return total


@inlined
def sqeuclidean(a: Array, b: Array, params: Any) -> float:
    return _squares(a, b, 1.0)


@inlined
def euclidean(a: Array, b: Array, params: Any) -> float:
    total = _squares(a, b, 1.0)
    if ordinary(total) or a.itemsize == 4:  # Squares of float32 values cannot leave float64's range.
        return math.sqrt(total)
    scale = unit(chebyshev(a, b, params))
    return math.sqrt(_squares(a, b, scale)) / scale


@inlined
def manhattan(a: Array, b: Array, params: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total = plus(total, abs(wide(a[i]) - wide(b[i])))
    return total


@inlined
def chebyshev(a: Array, b: Array, params: Any) -> float:
    top = 0.0
    for i in range(len(a)):
        top = larger(top, abs(wide(a[i]) - wide(b[i])))
    return top


@inlined
def any_order(a: Array, b: Array, params: Any) -> float:
    """Gaps are taken relative to the widest, so that no power overflows."""
    p, top = params[0], chebyshev(a, b, params)
    if top == 0 or top == math.inf:
        return top
    scale, lift = unit(top), 2.0**100  # Lifted, no gap is subnormal.
    total = 0.0
    for i in range(len(a)):
        gap = abs(wide(a[i]) - wide(b[i])) * scale * lift
        power = decay(p * log_ratio(gap, top * scale * lift))
        total = plus(total, power if gap > 0 else 0.0)
    return top * math.pow(total, 1 / p)


@inlined
def _power(x: float, halves: int) -> float:
    """x to the power halves / 2, for halves < 16."""
    square = x * x
    value = (x if halves & 2 else 1.0) * (square if halves & 4 else 1.0) * (square * square if halves & 8 else 1.0)
    return value * math.sqrt(x) if halves & 1 else value


@inlined
def _powers(a: Array, b: Array, halves: int) -> float:
    total = 0.0
    for i in range(len(a)):
        total = plus(total, _power(abs(wide(a[i]) - wide(b[i])), halves))
    return total


@inlined
def small_order(a: Array, b: Array, params: Any) -> float:
    """For p < 8 in steps of a half, where powers are products: faster, and equal sums of whole numbers tie."""
    p, halves = params[0], int(2 * params[0])
    # The lowest bit is spelled out so that the loop for whole orders takes no square root.
    total = _powers(a, b, halves | 1) if halves & 1 else _powers(a, b, halves & ~1)
    if not ordinary(total):
        return any_order(a, b, params)
    root = math.pow(total, 1 / p)
    power = _power(root, halves)
    return float(root + root * ((total - power) / (p * power)))  # Newton's step undoes the rounding of 1 / p.


class _Norm(BuiltIn):
    def _matrix(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        """Short vectors do not fill a register, so for them the lanes hold rows of B instead."""
        if (
            kind != "dense"
            or self.formula in (any_order, small_order)
            or not (_short_and_tame(A) and _short_and_tame(B))
        ):
            return self.between(A, B, kind)
        a, b = (np.pad(np.asarray(rows), ((0, 0), (0, -np.asarray(rows).shape[1] % 4))) for rows in (A, B))
        distances, rooted = np.empty((len(a), len(b))), self.formula is euclidean
        _by_columns(a, b, rooted or self.formula is sqeuclidean, self.formula is chebyshev, rooted, distances)
        return distances


def _short_and_tame(vectors: Vectors) -> bool:
    """Whether they are short, and no square of a gap between two values can overflow or underflow."""
    rows = np.asarray(vectors)
    return rows.shape[1] <= _SHORT and bool(np.abs(np.frexp(rows)[1]).max(initial=0) < 400)


@njit(cache=True, nogil=True)
def _by_columns(a: Array, b: Array, squared: bool, widest: bool, rooted: bool, distances: Array) -> None:
    for start in range(0, len(b), _BLOCK_ROWS):
        block = b[start : start + _BLOCK_ROWS].T.copy()
        for i in range(len(a)):
            totals = distances[i, start : start + _BLOCK_ROWS]
            totals[:] = 0.0
            for first in range(0, len(block), 4):
                values, columns = (a[i, first], a[i, first + 1], a[i, first + 2], a[i, first + 3]), block[first:]
                for j in range(len(totals)):
                    total = totals[j]
                    for n in range(4):
                        gap = abs(values[n] - columns[n, j])
                        total = larger(total, gap) if widest else total + (gap * gap if squared else gap)
                    totals[j] = total
            for j in range(len(totals) * rooted):
                totals[j] = math.sqrt(totals[j])


EUCLIDEAN = _Norm("euclidean", euclidean, TRUE_METRIC, p=2.0)
SQEUCLIDEAN = _Norm("sqeuclidean", sqeuclidean, replace(TRUE_METRIC, triangle=False))
MANHATTAN = _Norm("manhattan", manhattan, TRUE_METRIC, p=1.0)
CHEBYSHEV = _Norm("chebyshev", chebyshev, TRUE_METRIC, p=math.inf)


def of_order(p: Any) -> BuiltIn:
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) > 0:
        raise UsageError(f"p must be a number above 0, or inf, not {p!r}")
    order = float(p)
    general = small_order if order < 8 and (2 * order).is_integer() else any_order
    formula = {1.0: manhattan, 2.0: euclidean, math.inf: chebyshev}.get(order, general)
    return _Norm("minkowski", formula, replace(TRUE_METRIC, triangle=order >= 1), params=np.array([order]), p=order)
