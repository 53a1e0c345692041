"""Similarities as such, and three ways to make a distance of one."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import cfunc, njit
from numba.np.numpy_support import carray

from nearflow.errors import NearflowError, UsageError
from nearflow.metrics import counting, lookup, products
from nearflow.metrics.arithmetic import inlined
from nearflow.metrics.kernels import SIGNATURE, Kernel, call, dtype_of
from nearflow.metrics.metric import Axioms, BuiltIn, Metric
from nearflow.vectors import Array, Kind, Vectors

_ONE_MINUS, _SQRT, _NEGATIVE_LOG = range(3)
_ROUNDING = 1e-9  # How far above 1 a similarity may be and still count as 1.
_FORMULAS = {
    "cosine": (products.cosine_similarity, counting.cosine_similarity_of_bits),
    "pearson": (products.pearson_similarity, None),
    "jaccard": (counting.jaccard_similarity, counting.jaccard_similarity_of_bits),
    "tanimoto": (products.tanimoto_similarity, counting.jaccard_similarity_of_bits),
}


@dataclass(frozen=True, slots=True)
class Similarity:
    """A score S that is 1 for equal vectors and less for others. Get one with `metrics.similarity`."""

    _score: Metric  # Its "distance" is S.
    _complement: BuiltIn | None = None  # The built-in metric that is 1 − S.

    def __repr__(self) -> str:
        return f"<similarity {(self._complement or self._score).name}>"

    def score(self, a: Any, b: Any, *, vectors: Kind | None = None) -> float:
        return self._score.distance(a, b, vectors=vectors)

    def pairwise(self, A: Any, B: Any = None, *, vectors: Kind | None = None) -> Array:
        return self._score.pairwise(A, B, vectors=vectors)

    def one_minus(self) -> Metric:
        """The distance 1 − S."""
        return self._complement or _Derived(f"1-{self._score.name}", self._score, _ONE_MINUS, 1.0, Axioms())

    def sqrt(self, c: float = 1.0) -> Metric:
        """The distance √(c·(1 − S)). Of each built-in similarity it keeps the triangle inequality."""
        if not 0 < c < math.inf:
            raise UsageError(f"c must be a number above 0, not {c!r}")
        name = f"sqrt({float(c)!r}*(1-{self._score.name}))"
        return _Derived(name, self._score, _SQRT, float(c), self._axioms(triangle=True))

    def negative_log(self) -> Metric:
        """The distance −ln S, which is infinite where S <= 0."""
        return _Derived(f"-ln({self._score.name})", self._score, _NEGATIVE_LOG, 1.0, self._axioms(triangle=False))

    def _axioms(self, *, triangle: bool) -> Axioms:
        return replace(self._complement.axioms, triangle=triangle) if self._complement else Axioms(non_negative=True)


def similarity(given: Any) -> Similarity:
    """`cosine`, `pearson`, `jaccard` or `tanimoto`, or your own function, in any form that a custom metric takes."""
    if isinstance(given, Similarity):
        return given
    if isinstance(given, str) and given in lookup.BUILT_IN and given not in _FORMULAS:
        raise UsageError(f"{given} is not a similarity; those built in are {', '.join(_FORMULAS)}")
    metric = lookup.get(given)
    if not isinstance(metric, BuiltIn):
        return Similarity(metric)
    if metric.name not in _FORMULAS:
        return similarity(metric.name)
    formula, bits_formula = _FORMULAS[metric.name]
    score = BuiltIn(f"similarity:{metric.name}", formula, Axioms(), metric.kinds, bits_formula, metric.edges)
    return Similarity(score, metric)


@dataclass(eq=False, repr=False)
class _Derived(Metric):
    name: str
    score: Metric
    way: int
    c: float
    axioms: Axioms

    def __post_init__(self) -> None:
        self.kinds, self.dim = self.score.kinds, self.score.dim

    def faults(self, vectors: Vectors, kind: Kind) -> dict[int, str]:
        return self.score.faults(vectors, kind)

    def kernel(self, kind: Kind, dtype: Any) -> Kernel | None:
        inner = self.score.kernel(kind, dtype)
        # A float64 holds an address exactly: it has at most 48 bits.
        return inner and Kernel(_derived_kernel().address, np.array([inner.address, self.way, self.c, *inner.params]))

    def between(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        if self.score.kernel(kind, dtype_of(A)):
            return super().between(A, B, kind)
        distances = self.score.between(A, B, kind)
        _to_distances(distances, self.way, self.c)
        if np.isnan(distances).any():
            raise self.failure()
        return distances

    def failure(self, otherwise: str = "returned a similarity above 1") -> NearflowError:
        return self.score.failure(otherwise)


@inlined
def _distance(s: float, way: float, c: float) -> float:
    if way == _ONE_MINUS:
        return 1 - s
    if not s <= 1 + _ROUNDING:
        return math.nan
    if way == _SQRT:
        return math.sqrt(c * max(1 - s, 0.0))
    return 0.0 - math.log(min(s, 1.0)) if s > 0 else math.inf


@njit(cache=True, nogil=True)
def _to_distances(scores: Array, way: int, c: float) -> None:
    for line in scores:
        for j in range(len(line)):
            line[j] = _distance(line[j], way, c)


def _of_similarity(a: Any, a_features: Any, a_len: int, b: Any, b_features: Any, b_len: int, params: Any) -> float:
    inner_params = carray(params, 4)[3:].ctypes.data
    s = call(np.int64(params[0]), (a, a_features, a_len, b, b_features, b_len, inner_params))
    return _distance(s, params[1], params[2])


@functools.cache
def _derived_kernel() -> Any:
    return cfunc(SIGNATURE, cache=True, error_model="numpy")(_of_similarity)
