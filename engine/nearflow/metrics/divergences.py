"""Kullback-Leibler divergences between vectors that are each scaled to sum 1."""

import math
from typing import Any

import numpy as np

from nearflow.metrics.arithmetic import inlined, larger, log_ratio, peak, plus, unit, wide
from nearflow.metrics.metric import Axioms, BuiltIn, blamed, zero_rows
from nearflow.vectors import Array, Sparse, Vectors, offsets_of

# These keep the smallest share a normal number, as `log_ratio` needs.
_LIFT, _LEAST = 2.0**200, 2.0**-1000


@inlined
def _scale_and_sum(a: Array) -> tuple[float, float]:
    scale, total = unit(peak(a)), 0.0
    for i in range(len(a)):
        total = plus(total, wide(a[i]) * scale)
    return scale, total


@inlined
def _divergence(a: Array, b: Array, symmetric: bool) -> float:
    """Each vector is multiplied by the other's sum, which needs no division and leaves equal shares equal."""
    (a_scale, a_sum), (b_scale, b_sum) = _scale_and_sum(a), _scale_and_sum(b)
    total = 0.0
    for i in range(len(a)):
        x = larger(wide(a[i]) * a_scale * (b_sum * _LIFT), _LEAST)
        y = larger(wide(b[i]) * b_scale * (a_sum * _LIFT), _LEAST)
        if symmetric:
            x, y = larger(x, y), -larger(-x, -y)  # In one order, so that both directions round alike.
            term = (x - y) / 2 * log_ratio(x, y) if (a[i] > 0) == (b[i] > 0) else math.inf
        else:
            term = x * log_ratio(x, y) if b[i] > 0 else math.inf
            term = term if a[i] > 0 else 0.0
        total = plus(total, term)
    return max(total / (a_sum * b_sum * _LIFT), 0.0)


@inlined
def kl(a: Array, b: Array, params: Any) -> float:
    return _divergence(a, b, False)


@inlined
def symmetric_kl(a: Array, b: Array, params: Any) -> float:
    return _divergence(a, b, True)


def _not_shares(vectors: Vectors) -> dict[int, str]:
    if isinstance(vectors, Sparse):
        negative = np.diff(offsets_of(vectors.values < 0)[vectors.offsets]) > 0
    else:
        negative = np.any(vectors < 0, axis=1)
    return blamed(zero_rows(vectors), "a vector with a zero sum has no KL divergence") | blamed(
        negative, "a vector with a negative value has no KL divergence"
    )


KL = BuiltIn("kl", kl, Axioms(non_negative=True), edges=_not_shares)
SYMMETRIC_KL = BuiltIn("symmetric_kl", symmetric_kl, Axioms(non_negative=True, symmetric=True), edges=_not_shares)
