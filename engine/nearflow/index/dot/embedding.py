"""Reduces each metric of the dot-product family to a squared Euclidean distance.

An embedding maps a query a to a point u, and an item b to a point v, each with two numbers, so that

    distance(a, b) <= t   implies   ‖u − v‖² <= spare(a) + spare(b) + f(t) × (rate(a) + rate(b)).

Here `distance` is what the kernel reports, so the spares also cover its rounding and ours: a float64 sum of up to
131,072 terms is off by less than `_SUMS` times the sum of their magnitudes. What overflows becomes infinite or NaN, and
such a vector is never ruled out.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from nearflow.metrics.mahalanobis import Mahalanobis
from nearflow.metrics.metric import BuiltIn, Metric
from nearflow.vectors import Array

# The shapes of f: 0, t, t² and t / (2 − t). Only under TANIMOTO do items have a rate.
FLAT, LINEAR, SQUARE, TANIMOTO = range(4)

_SUMS = 1e-10
_ABOVE = 1 + 1e-6
_LEAST_SHARE = 1e-12  # Stands in for a smaller one under a logarithm, which can only lower a divergence.


class Images(NamedTuple):
    points: Array  # float32 or float64
    spare: Array | float
    rate: Array | float


class Embedding(Protocol):
    shape: int

    def embed(self, vectors: Array, as_query: bool) -> Images: ...


def shaped(shape: int, bounds: Array) -> Array:
    """f"""
    capped = np.minimum(bounds, 1.5)  # No Tanimoto distance is above 4/3.
    return bounds * bounds if shape == SQUARE else capped / (2 - capped) if shape == TANIMOTO else bounds


def squares(rows: Array) -> Array:
    lengths: Array = np.vecdot(rows, rows)
    return lengths


def _ordinary(vectors: Array) -> tuple[Array, Array | int]:
    """A float64 copy whose squares neither overflow nor vanish, and the power of 2 that each row was divided by."""
    if vectors.dtype == np.float32:
        return vectors.astype(np.float64), 0
    exponents = np.frexp(np.abs(vectors).max(axis=1))[1]
    return np.ldexp(vectors, -exponents[:, None]), exponents


class _Euclidean:
    def __init__(self, shape: int) -> None:
        self.shape = shape

    def embed(self, vectors: Array, as_query: bool) -> Images:
        return Images(vectors, 0.0, _ABOVE * as_query)


class _Angular:
    """Unit vectors are at twice the cosine distance."""

    shape = LINEAR

    def __init__(self, centred: bool) -> None:
        self._centred = centred

    def embed(self, vectors: Array, as_query: bool) -> Images:
        points = _ordinary(vectors)[0]
        if self._centred:
            points -= points[:, :1].copy()  # A large common offset cancels exactly, as it does in the kernel.
            points -= points.mean(axis=1, keepdims=True)
        points *= (1 / np.sqrt(squares(points)))[:, None]
        return Images(points, 100 * _SUMS, 2.0 * as_query)


class _Tanimoto:
    """With D = ‖a − b‖² and S = ‖a‖² + ‖b‖², the distance is 2D / (S + D)."""

    shape = TANIMOTO

    def embed(self, vectors: Array, as_query: bool) -> Images:
        points = vectors.astype(np.float64, copy=False)
        return Images(points, 0.0, _ABOVE * squares(points))


class _Whitened:
    shape = SQUARE

    def __init__(self, whitening: Array, sample: Array) -> None:
        self._whitening, self._centre = whitening, np.median(sample.astype(np.float64), axis=0)
        self._errors = len(whitening) * 2.0**-51 * np.sqrt(squares(whitening.T))

    def embed(self, vectors: Array, as_query: bool) -> Images:
        offsets = vectors - self._centre
        # With errors e and e' on the two sides, (t + e + e')² <= (1 + 1e-7) t² + 2.1e7 (e² + e'²).
        return Images(offsets @ self._whitening.T, 3e7 * (np.abs(offsets) @ self._errors) ** 2, _ABOVE * as_query)


class _Dot:
    """‖s·a − b‖² = ‖s·a‖² + ‖b‖² + 2s × distance, where s makes the query as long as a typical item."""

    shape = LINEAR

    def __init__(self, sample: Array) -> None:
        self._typical = float(np.median(squares(sample.astype(np.float64)))) or 1.0

    def embed(self, vectors: Array, as_query: bool) -> Images:
        # Moving a typical length from one spare to the other keeps the item's small, and so precise in float32.
        if not as_query:
            points = vectors.astype(np.float64, copy=False)
            return Images(points, (1 + _SUMS) * squares(points) - self._typical, 0.0)
        points, exponents = _ordinary(vectors)
        lengths = squares(points)
        gains = np.sqrt(self._typical / np.where(lengths > 0, lengths, 1))
        rate = 2 * np.ldexp(gains, -exponents)
        rate[rate < 1e-300] = np.nan
        spare = (1 + _SUMS) * (lengths * gains**2 + self._typical) + 1e-300 * rate  # The kernel's products may vanish.
        return Images(points * gains[:, None], spare, rate)


class _Divergence:
    """With shares p and q, KL is p·ln p − p·ln q, and twice the symmetric one is that plus q·ln q − q·ln p.

    Each is own(a) + own(b) − A·B. The two factors are brought to a like spread, and each is centred on its mean.
    """

    shape = LINEAR

    def __init__(self, sample: Array, symmetric: bool) -> None:
        self._symmetric = symmetric
        shares, logs = self._shares(sample)
        spreads = [float(each.var(axis=0).sum()) + 1e-30 for each in (shares, logs)]
        self._gain = (spreads[1] / spreads[0]) ** 0.25
        self._means = {side: self._factor(shares, logs, side).mean(axis=0) for side in (False, True)}

    @staticmethod
    def _shares(vectors: Array) -> tuple[Array, Array]:
        shares = _ordinary(vectors)[0]
        shares *= 1 / shares.sum(axis=1, keepdims=True)
        return shares, np.log(np.maximum(shares, _LEAST_SHARE))

    def _factor(self, shares: Array, logs: Array, as_query: bool) -> Array:
        if not self._symmetric:
            return np.asarray(shares * self._gain if as_query else logs / self._gain)
        return np.hstack([shares * self._gain, logs / self._gain][:: 1 if as_query else -1])

    def embed(self, vectors: Array, as_query: bool) -> Images:
        shares, logs = self._shares(vectors)
        factor, mean, other = self._factor(shares, logs, as_query), self._means[as_query], self._means[not as_query]
        points = factor - mean
        # A·B = u·v + A·mean(B) + mean(A)·v
        spare = squares(points) + 2 * ((factor if as_query else points) @ other)
        if as_query or self._symmetric:
            spare -= 2 * (np.vecdot(shares, logs) - shares.shape[1] * _LEAST_SHARE)
        spare += 4 * _SUMS * (squares(factor) + squares(mean) + 1000)
        return Images(points, spare, _ABOVE * (4.0 if self._symmetric else 2.0) * as_query)


def embedder(metric: Metric) -> Callable[[Array], Embedding] | None:
    """What fits an embedding to a sample of dense vectors, or None for a metric outside the family."""
    if isinstance(metric, Mahalanobis):
        return lambda sample: _Whitened(metric.whitening, sample)
    family: dict[str, Callable[[Array], Embedding]] = {
        "euclidean": lambda _: _Euclidean(SQUARE),
        "sqeuclidean": lambda _: _Euclidean(LINEAR),
        "cosine": lambda _: _Angular(centred=False),
        "pearson": lambda _: _Angular(centred=True),
        "tanimoto": lambda _: _Tanimoto(),
        "dot": _Dot,
        "kl": lambda sample: _Divergence(sample, symmetric=False),
        "symmetric_kl": lambda sample: _Divergence(sample, symmetric=True),
    }
    name = "euclidean" if metric.name == "minkowski" and metric.p == 2 else metric.name
    return family.get(name) if isinstance(metric, BuiltIn) else None
