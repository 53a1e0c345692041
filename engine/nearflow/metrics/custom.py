"""Users' own metrics: a function of two vectors that we compile, or a vectorized NumPy one."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, Self

import cloudpickle
import numpy as np

from nearflow.errors import NearflowError, UsageError
from nearflow.metrics import kernels
from nearflow.metrics.kernels import Formula, Kernel
from nearflow.metrics.metric import Axioms, Metric
from nearflow.vectors import Array, Kind, Vectors

_BLOCK_VALUES = 2**15  # A vectorized function's temporaries then stay in cache.
_compiling = threading.Lock()


class Custom(Metric):
    """A user's function. Its name always holds a colon, so it is never taken for a built-in metric."""

    kinds: tuple[Kind, ...] = ("dense",)

    def __init__(self, function: Callable[..., Any], axioms: Axioms | None) -> None:
        if not callable(function):
            raise UsageError(f"a custom metric is a function, not {function!r}")
        named = function if hasattr(function, "__qualname__") else getattr(function, "func", type(function))
        self.name = f"{getattr(named, '__module__', '')}:{named.__qualname__}"
        self.function, self.axioms = function, axioms or Axioms()

    def __call__(self, a: Any, b: Any) -> Any:
        return self.function(a, b)

    def __copy__(self) -> Self:
        """Not through `__getstate__`: a metric that stays in this process need not pickle."""
        twin = object.__new__(type(self))
        vars(twin).update(self._public())
        return twin

    def __getstate__(self) -> bytes:
        # Plain pickle cannot find a decorated function, a lambda or one in a script's __main__.
        return bytes(cloudpickle.dumps(self._public()))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _public(self) -> dict[str, Any]:
        """All but what was compiled."""
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def _run(self, a: Array, b: Array, shape: tuple[int, ...]) -> Array:
        """Call the function as plain Python."""
        try:
            with np.errstate(all="ignore"):
                returned = self.function(a, b)
        except Exception as cause:
            raise NearflowError(f"the metric {self.name} raised {type(cause).__name__}: {cause}") from cause
        distances = np.asarray(returned)
        if distances.shape != shape or distances.dtype.kind not in "biuf":
            wanted = f"one number for each of {shape[0]} items" if shape else "one number"
            got = f"{type(returned).__name__} of shape {distances.shape}"
            raise NearflowError(f"the metric {self.name} must return {wanted}, not {got}")
        if np.isnan(distances).any():
            raise NearflowError(f"the metric {self.name} returned NaN")
        return distances.astype(np.float64) + 0.0


class Vectorized(Custom):
    def kernel(self, kind: Kind, dtype: Any) -> None:
        self.require(kind)

    def between(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        queries, items = _frozen(A), np.asarray(B)
        distances = np.empty((len(queries), len(items)))
        step = max(1, _BLOCK_VALUES // items.shape[1])
        for start in range(0, len(items), step):
            block = _frozen(items[start : start + step])
            for row, query in enumerate(queries):
                distances[row, start : start + step] = self._run(query, block, (len(block),))
        return distances


class Compiled(Custom):
    _formula: Formula | None = None
    _interpreted = False
    _failure: NearflowError | None = None

    def kernel(self, kind: Kind, dtype: Any) -> Kernel | None:
        self.require(kind)
        with _compiling:
            if self._formula is None and not self._interpreted:
                self._compile()
            return self._formula and Kernel(kernels.compiled(self._formula, kind, dtype, cache=False), np.zeros(1))

    def between(self, A: Vectors, B: Vectors, kind: Kind) -> Array:
        return super().between(A, B, kind) if self.kernel(kind, kernels.dtype_of(A)) else self.interpreted(A, B)

    def interpreted(self, A: Vectors, B: Vectors) -> Array:
        distances = [self._run(a.astype(float), b.astype(float), ()) for a in np.asarray(A) for b in np.asarray(B)]
        return np.array(distances, float).reshape(len(A), len(B))

    def failure(self, otherwise: str = "raised an error or returned NaN") -> NearflowError:
        return self._failure or super().failure(otherwise)

    def _compile(self) -> None:
        from nearflow.metrics.jit import formula_of  # Numba's parallel passes are slow to import.

        try:
            self._formula = formula_of(self.function, self._explain)
        except Exception as cause:
            lines = [line for line in str(cause).splitlines() if line.strip() and not line.startswith("Failed in")]
            problem = f"Numba cannot compile the metric {self.name} ({lines[0] if lines else type(cause).__name__})"
            if "sparse" in self.kinds:
                raise UsageError(f"{problem}, which it must for sparse vectors") from cause
            warnings.warn(f"{problem}; it runs as slow Python. See metrics.vectorized.", stacklevel=1)
            self._interpreted = True

    def _explain(self, a: Array, b: Array) -> None:
        """Compiled code loses an exception's message, so run a pair that failed again in Python."""
        try:
            self._run(a, b, ())
        except NearflowError as failure:
            self._failure = failure


def _frozen(vectors: Vectors) -> Array:
    rows = np.array(vectors, np.float64)
    rows.flags.writeable = False
    return rows


def compiled(
    function: Callable[[Array, Array], float] | None = None, *, axioms: Axioms | None = None, sparse: bool = False
) -> Any:
    """Make a metric of `function(a, b) -> float` over two float64 vectors. Numba compiles it on first use.

    With `sparse`, it also takes sparse vectors, which it gets as their values over the features that either has.
    """
    if function is None:
        return lambda function: compiled(function, axioms=axioms, sparse=sparse)
    metric = Compiled(function, axioms)
    metric.kinds = ("dense", "sparse") if sparse else ("dense",)
    return metric


def vectorized(function: Callable[[Array, Array], Array] | None = None, *, axioms: Axioms | None = None) -> Any:
    """Make a metric of `function(a, B)`, the distances from the float64 vector a to each row of the matrix B."""
    if function is None:
        return lambda function: vectorized(function, axioms=axioms)
    return Vectorized(function, axioms)
