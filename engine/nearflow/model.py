"""`KNN`: the stream's index over a fixed set, as a scikit-learn estimator."""

import functools
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data
from threadpoolctl import ThreadpoolController

from nearflow import metrics
from nearflow.errors import UsageError
from nearflow.index import Index
from nearflow.index.queries import Queries
from nearflow.index.sharing import SHARED_FROM, search_shared
from nearflow.metrics import inputs
from nearflow.options import Options, cores
from nearflow.vectors import Array, Kind, Sparse, Vectors, between, stack


class KNN(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Exact k nearest neighbours under any metric, and a classifier by their vote.

    >>> model = KNN(k=2).fit([[0], [1], [5]], ["low", "low", "high"])
    >>> model.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))

    `metric`, `p`, `covariance`, `vectors`, `dtype`, `recall`, `device` and `workers` mean what they do for a stream,
    but `covariance` defaults to an estimate from the data of `fit`, and `vectors` and `dtype` follow that data. With
    `blocks`, the data is split into that many parts, each searched on its own; exact answers stay the same.
    """

    def __init__(
        self,
        k: int = 5,
        metric: Any = "euclidean",
        *,
        p: float | None = None,
        covariance: Any = None,
        vectors: Kind | None = None,
        dtype: Any = None,
        blocks: int = 1,
        workers: int | None = None,
        recall: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.k = k
        self.metric = metric
        self.p = p
        self.covariance = covariance
        self.vectors = vectors
        self.dtype = dtype
        self.blocks = blocks
        self.workers = workers
        self.recall = recall
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X. Labels are needed only for `predict`."""
        self.__dict__.pop("_indexes", None)  # A fit that fails leaves no half of a model.
        options = self._options()
        self._kind: Kind = self.vectors or ("sparse" if inputs.is_sparse(X) else "dense")
        X = self._validated(X, reset=True)
        self._dtype = np.dtype(options.dtype if self.dtype else np.float32 if X.dtype == np.float32 else np.float64)
        covariance = self.covariance
        if covariance is None and self.metric == "mahalanobis" and self._kind == "dense":
            covariance = metrics.estimate_covariance([np.asarray(inputs.read(X, "dense", self._dtype))])
        self.metric_ = metrics.get(self.metric, p=self.p, covariance=covariance)
        self._learn_labels(X, y)
        self.n_samples_fit_: int = X.shape[0]
        self._blocks, self._recall = min(_positive("blocks", self.blocks), self.n_samples_fit_), options.recall
        self._build(self.metric_.checked(X, self._kind, self._dtype))
        return self

    def kneighbors(self, X: Any = None, k: int | None = None, return_distance: bool = True) -> Any:
        """The distances and row numbers of each query's k nearest, or all if there are fewer, nearest first.

        At equal distance the lower row comes first. A row at infinite distance is no neighbour: an answer that falls
        short is filled with inf and −1. Without X, each fitted row is a query, and is not its own neighbour.
        """
        if not self.__sklearn_is_fitted__():  # A search can take less time than scikit-learn's checks.
            check_is_fitted(self)
        k = min(_positive("k", self.k if k is None else k), self.n_samples_fit_ - (X is None))
        if X is None:
            distances, rows = _without_selves(*self._search(self._stored(), k + 1))
        else:
            distances, rows = self._search(self.metric_.checked(self._validated(X), self._kind, self._dtype), k)
        return (distances, rows) if return_distance else rows

    def predict(self, X: Any) -> Array:
        """The commonest label among each query's neighbours. As in scikit-learn, a tie goes to the first class."""
        winners = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[winners]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """The share of each query's neighbours that has each of `classes_`."""
        check_is_fitted(self)
        if self._labels is None:
            raise UsageError("this model was fitted without labels; to predict, call fit(X, y)")
        rows = self.kneighbors(X, return_distance=False)
        if len(lonely := np.flatnonzero(rows[:, 0] < 0)):
            raise UsageError(f"query {lonely[0]} is infinitely far from every row, so it has no label")
        cells = (np.arange(len(rows))[:, None] * len(self.classes_) + self._labels[rows])[rows >= 0]
        votes = np.bincount(cells, minlength=len(rows) * len(self.classes_)).reshape(len(rows), -1)
        shares: Array = votes / votes.sum(axis=1, keepdims=True)
        return shares

    def _options(self) -> Options:
        _positive("k", self.k)
        dtype = getattr(self.dtype, "__name__", None) or (self.dtype and str(self.dtype))
        return Options.of(
            vectors=self.vectors, dtype=dtype, workers=self._workers(), recall=self.recall, device=self.device
        )

    def _workers(self) -> int:
        if self.workers not in (None, -1):
            return _positive("workers", self.workers)
        return cores()

    def _validated(self, X: Any, *, reset: bool = False) -> Any:
        if self._kind == "bits" or (self.metric == "hamming" and inputs.has_text(X)):
            X = inputs.read(X, self._kind, text=True)
        if not reset and self._fits_as_it_is(X):
            return X
        # `Metric.checked` looks for NaN and infinity, after rounding.
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _fits_as_it_is(self, X: Any) -> bool:
        plain = type(X) is np.ndarray and X.dtype.kind in "fiu" and X.size > 0
        return plain and X.shape[1:] == (self.n_features_in_,) and not hasattr(self, "feature_names_in_")

    def _learn_labels(self, X: Any, y: Any) -> None:
        self._labels: Array | None = None
        self.__dict__.pop("classes_", None)
        if y is not None:
            y = column_or_1d(y, warn=True)
            check_consistent_length(X, y)
            check_classification_targets(y)
            self.classes_, self._labels = np.unique(y, return_inverse=True)

    def _build(self, rows: Vectors) -> None:
        dim = None if isinstance(rows, Sparse) else rows.shape[1] * (8 if self._kind == "bits" else 1)
        indexes = []
        for start, end in pairwise(len(rows) * block // self._blocks for block in range(self._blocks + 1)):
            indexes.append(Index(self.metric_, self._kind, dim, self._dtype, k=self.k, recall=self._recall))
            indexes[-1].add(between(rows, start, end), np.arange(start, end))  # `born` is the row's number in X.
        self._indexes = indexes

    def _stored(self) -> Vectors:
        return stack([index.vectors(np.argsort(index.born[: index.size])) for index in self._indexes])

    def _search(self, queries: Vectors, k: int) -> tuple[Array, Array]:
        if len(queries) < SHARED_FROM:
            return self._merged(queries, k, 1)
        with _thread_pools().limit(limits=1, user_api="blas"):  # The workers are all the threads that were asked for.
            return self._merged(queries, k, self._workers())

    def _merged(self, queries: Vectors, k: int, threads: int) -> tuple[Array, Array]:
        distances, rows = _nearest(self._indexes[0], queries, k, None, threads)
        for index in self._indexes[1:]:
            more_distances, more_rows = _nearest(index, queries, k, distances[:, -1], threads)
            distances, rows = np.hstack([distances, more_distances]), np.hstack([rows, more_rows])
            best = np.argsort(distances, axis=1, kind="stable")[:, :k]  # Earlier blocks hold the lower rows.
            distances, rows = np.take_along_axis(distances, best, axis=1), np.take_along_axis(rows, best, axis=1)
        return distances, rows

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_indexes")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.input_tags.sparse = self.metric not in ("pearson", "mahalanobis")
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """An index holds addresses and is tuned to one CPU, so only its vectors are kept."""
        state = self.__dict__.copy()
        if state.pop("_indexes", None):
            state["_rows"] = self._stored()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_rows" in state:
            self._build(self.__dict__.pop("_rows"))


@functools.cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def _positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def _nearest(index: Index, queries: Vectors, k: int, radii: Array | None, threads: int) -> tuple[Array, Array]:
    found = search_shared(index, Queries(queries, np.full(len(queries), k), radii=radii), threads)
    if len(found.rows) == k * len(queries):
        return found.distances.reshape(len(queries), k), index.born[found.rows].reshape(len(queries), k)
    filled = np.arange(k) < np.diff(found.offsets)[:, None]
    distances, rows = np.full(filled.shape, np.inf), np.full(filled.shape, -1)
    distances[filled], rows[filled] = found.distances, index.born[found.rows]
    return distances, rows


def _without_selves(distances: Array, rows: Array) -> tuple[Array, Array]:
    """Drop one entry of each answer: the query's own row, or the last if that is not among them."""
    kept = rows != np.arange(len(rows))[:, None]
    kept[kept.all(axis=1), -1] = False
    shape = len(rows), rows.shape[1] - 1
    return distances[kept].reshape(shape), rows[kept].reshape(shape)
