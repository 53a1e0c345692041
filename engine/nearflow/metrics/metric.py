"""What every metric is: a formula, the vectors that it takes and the axioms that it keeps."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nearflow.errors import NearflowError, UsageError
from nearflow.metrics import inputs
from nearflow.metrics.kernels import Formula, Kernel, all_pairs, columns, compiled, dtype_of
from nearflow.vectors import Array, Kind, Sparse, Vectors


@dataclass(frozen=True, slots=True)
class Axioms:
    """What holds for all vectors that a metric takes, up to rounding. False claims nothing."""

    non_negative: bool = False
    zero_only_for_equals: bool = False
    symmetric: bool = False
    triangle: bool = False


TRUE_METRIC = Axioms(non_negative=True, zero_only_for_equals=True, symmetric=True, triangle=True)


class Metric(ABC):
    """A distance from a query a to an item b. Get one with `metrics.get`."""

    name: str
    kinds: tuple[Kind, ...]
    axioms: Axioms
    dim: int | None = None  # The one size of vector that it takes, if there is just one.
    p: float | None = None  # The order, if it is a Minkowski norm of the difference.

    def distance(self, a: Any, b: Any, *, vectors: Kind | None = None) -> float:
        """The distance from one vector to another, in float64."""
        distances = self.between(*self._both(inputs.one_row(a), inputs.one_row(b), vectors))
        if distances.shape != (1, 1):
            raise UsageError("distance takes two single vectors; for more, use pairwise")
        return float(distances[0, 0])

    def pairwise(self, A: Any, B: Any = None, *, vectors: Kind | None = None) -> Array:
        """The (len A, len B) distances from each row of A to each row of B, which defaults to A, in float64.

        Rows are lists, arrays or SciPy sparse, or strings under `hamming`. With `vectors="bits"` they are
        `numpy.packbits` rows or hex strings.
        """
        return self._matrix(*self._both(A, A if B is None else B, vectors))

    def _matrix(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        """`between`, or a faster way that differs from it only by rounding."""
        return self.between(A, B, kind)

    def _both(self, A: Any, B: Any, vectors: Kind | None) -> tuple[Vectors, Vectors, Kind]:
        kind = vectors or ("sparse" if inputs.is_sparse(A) or inputs.is_sparse(B) else "dense")
        a, b = self.checked(A, kind), self.checked(B, kind)
        a_width, b_width = inputs.width(A, a), inputs.width(B, b)
        if a_width and b_width and a_width != b_width:
            raise UsageError(f"the vectors differ in length: {a_width} and {b_width}")
        return a, b, kind

    def checked(self, given: Any, kind: Kind, dtype: Any = np.float64) -> Vectors:
        """A user's rows as `Vectors`, or a UsageError if this metric does not take them all."""
        self.require(kind)
        rows = inputs.read(given, kind, dtype, text=self.name == "hamming")
        if self.dim is not None and (size := inputs.width(given, rows)) != self.dim:
            raise UsageError(f"vector has {size} values; this {self.name} metric takes {self.dim}")
        if faults := self.faults(rows, kind):
            first = min(faults)
            raise UsageError(faults[first] if len(rows) == 1 else f"row {first}: {faults[first]}")
        return rows

    def require(self, kind: Kind) -> None:
        if kind not in self.kinds:
            raise UsageError(f"the {self.name} metric takes {' or '.join(self.kinds)} vectors, not {kind}")

    def faults(self, vectors: Vectors, kind: Kind) -> dict[int, str]:
        """The rows, already finite and rounded, that this metric rejects, each with the cause."""
        return {}

    @abstractmethod
    def kernel(self, kind: Kind, dtype: Any) -> Kernel | None:
        """The compiled distance. A metric that has none is scanned through `between`."""

    def between(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        """Like `pairwise` for rows that are already checked and of one dtype, with exactly the bits of a scan."""
        kernel = self.kernel(kind, dtype_of(A))
        assert kernel is not None, "a metric with no kernel overrides `between`"
        assert dtype_of(A) == dtype_of(B), "the kernel reads both as one type"
        return self._unfailed(all_pairs(kernel, A, B))

    def among(self, rows: Vectors, kind: Kind) -> Callable[[int], Array]:
        """The columns of `between(rows, rows)`, each computed when it is asked for."""
        if (kernel := self.kernel(kind, dtype_of(rows))) is None:
            return lambda j: self.between(rows, rows[np.array([j])], kind)[:, 0]
        column = columns(kernel, rows)
        return lambda j: self._unfailed(column(j))

    def _unfailed(self, distances: Array | None) -> Array:
        if distances is None:
            raise self.failure()
        return distances

    def failure(self, otherwise: str = "returned NaN") -> NearflowError:
        """What to raise when the kernel returns NaN: the cause where it is known, else `otherwise`."""
        return NearflowError(f"the metric {self.name} {otherwise}")

    def called(self, path: str) -> Self:
        """The metric as it is known when a user names it by `module:object`."""
        renamed = copy.copy(self)
        renamed.name = path
        return renamed

    def __repr__(self) -> str:
        return f"<metric {self.name}{f' p={self.p:g}' if self.name == 'minkowski' else ''}>"


@dataclass(eq=False, repr=False)
class BuiltIn(Metric):
    """A metric whose formulas are compiled once and kept on disk."""

    name: str
    formula: Formula
    axioms: Axioms
    kinds: tuple[Kind, ...] = ("dense", "sparse")
    bits_formula: Formula | None = None
    edges: Callable[[Vectors], dict[int, str]] | None = None
    params: Array = field(default_factory=lambda: np.zeros(1))
    p: float | None = None

    def faults(self, vectors: Vectors, kind: Kind) -> dict[int, str]:
        return self.edges(vectors) if self.edges else {}

    def kernel(self, kind: Kind, dtype: Any) -> Kernel:
        self.require(kind)
        formula = self.bits_formula if self.bits_formula and kind == "bits" else self.formula
        return Kernel(compiled(formula, kind, dtype), self.params)

    def called(self, path: str) -> Self:
        return self


def zero_rows(vectors: Vectors) -> Array:
    zero: Array = np.diff(vectors.offsets) == 0 if isinstance(vectors, Sparse) else ~np.any(vectors, axis=1)
    return zero


def blamed(rows: Array, cause: str) -> dict[int, str]:
    """Faults for the rows that are True."""
    return dict.fromkeys(np.flatnonzero(rows).tolist(), cause)
