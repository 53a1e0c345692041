"""Exact search under the metrics outside the dot-product family, custom metrics, and `pairwise`.

Every side runs on one thread. A slow peer answers fewer of the same queries, and is compared by its rate.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from FPSim2.FPSim2lib import GenericSearch
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import sp_matmul_topn
from threadpoolctl import threadpool_limits

import nearflow
from nearflow import metrics
from scripts.benchmarks.harness import data, exact
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import faiss
from scripts.benchmarks.harness.timing import best_seconds

K, BATCH, CHECKED = 10, 512, 4
SETS = (("sift", 10_000), ("sift", 1_000_000), ("fashion", 70_000), ("text", 100_000))

Side = tuple[Callable[[Any], object], Any]  # A search, and the queries to time it on.


def bench_manhattan() -> Iterator[Figure]:
    yield from _norm("manhattan", 1, faiss.METRIC_L1, 10)


def bench_chebyshev() -> Iterator[Figure]:
    yield from _norm("chebyshev", np.inf, faiss.METRIC_Linf, 10)


def bench_minkowski() -> Iterator[Figure]:
    for p in 1.5, 3, 2.7:
        yield from _norm("minkowski", p, faiss.METRIC_Lp, 20, (("sift", 100_000), ("text", 20_000)))


def bench_bits() -> Iterator[Figure]:
    for size in 10_000, 500_000:
        items, queries = data.held_out(data.load("molecules", size), BATCH)
        common = np.array([np.bitwise_count(items & query).sum(axis=1) for query in queries[:CHECKED]], float)
        either = np.array([np.bitwise_count(items | query).sum(axis=1) for query in queries[:CHECKED]], float)
        # Faiss has only hamming, and FPSim2 only similarities. Each stands beside both, as the same amount of work.
        peers = {**_faiss_binary(items, queries), "FPSim2": _fpsim2(items, queries)}
        for name, truth in ("hamming", either - common), ("tanimoto", (either - common) / either):
            model = nearflow.KNN(K, name, vectors="bits", workers=1).fit(items)
            yield _beside(f"{name} on bits, molecules, {size:,} rows", model, queries, truth, peers, 2)


def bench_sparse() -> Iterator[Figure]:
    for size in 10_000, 100_000:
        rows = data.load_sparse("text_sparse")[:size]
        rows = rows[rows.getnnz(axis=1) > 0]
        items, queries = rows[BATCH:], rows[:BATCH]
        wide = rows.astype(np.float64)
        products, squares = (wide[:CHECKED] @ wide[BATCH:].T).toarray(), np.asarray(wide.power(2).sum(axis=1))
        truths = {
            "cosine": np.maximum(1 - products / np.sqrt(squares[:CHECKED] * squares[BATCH:].T), 0),
            "dot": -products,
        }
        peers = {
            "sparse_dot_topn": (partial(sp_matmul_topn, B=items.T.tocsr(), top_n=K, sort=True), queries),
            "scikit-learn": (_scikit(items, metric="cosine"), queries[:128]),
        }
        for name, truth in truths.items():
            model = nearflow.KNN(K, name, workers=1).fit(items)
            yield _beside(f"sparse {name}, text, {size:,} rows", model, queries, truth, peers, 2)


def l15(a: np.ndarray, b: np.ndarray) -> float:
    return np.sum(np.abs(a - b) ** 1.5) ** (1 / 1.5)


def l15_of_rows(a: np.ndarray, B: np.ndarray) -> np.ndarray:
    return np.sum(np.abs(a - B) ** 1.5, axis=1) ** (1 / 1.5)


def bench_custom() -> Iterator[Figure]:
    for name, size in ("shuttle", 20_000), ("digits", 1_797), ("sift", 20_000), ("text", 10_000):
        items, queries = data.held_out(data.load(name, size), 64)
        truth = exact.brute_force(queries[:CHECKED], items, "minkowski", p=1.5)
        peers = {"scikit-learn": (_scikit(items, metric=l15), queries[:2])}
        for form, metric, target in ("compiled", l15, 50), ("vectorized", metrics.vectorized(l15_of_rows), None):
            model = nearflow.KNN(K, metric, workers=1).fit(items)
            yield _beside(f"custom L1.5, {form}, {name}, {size:,} rows", model, queries, truth, peers, target)


def bench_pairwise() -> Iterator[Figure]:
    rows = data.load("sift", 100_000)[::100].astype(np.float64)
    covariance = np.cov(rows.T)
    for name, ours, scipy_name, theirs, count in [
        ("euclidean", {}, "euclidean", {}, 1000),
        ("manhattan", {}, "cityblock", {}, 1000),
        ("chebyshev", {}, "chebyshev", {}, 1000),
        ("cosine", {}, "cosine", {}, 1000),
        ("pearson", {}, "correlation", {}, 1000),
        ("jaccard", {}, "jaccard", {}, 1000),
        ("minkowski", {"p": 2.7}, "minkowski", {"p": 2.7}, 100),
        ("mahalanobis", {"covariance": covariance}, "mahalanobis", {"VI": np.linalg.inv(covariance)}, 20),
    ]:
        sides = {
            "ours": partial(metrics.get(name, **ours).pairwise, rows[:count], rows),
            "cdist": partial(cdist, rows[:count], rows, scipy_name, **theirs),
        }
        np.testing.assert_allclose(sides["ours"](), sides["cdist"](), rtol=1e-9, atol=1e-12)
        with threadpool_limits(1):
            seconds = best_seconds(sides, least=0.1)
        rates = {side: count * len(rows) / seconds[side] / 1e6 for side in sides}
        yield Figure(f"pairwise {name}, sift", rates["ours"], "M pairs/s", rates["cdist"], "SciPy cdist", at_least=2)


def _norm(name: str, p: float, faiss_metric: int, target: float, sets: Any = SETS) -> Iterator[Figure]:
    for set_name, size in sets:
        items, queries = data.held_out(data.load(set_name, size), BATCH)
        index = faiss.IndexFlat(items.shape[1], faiss_metric)
        index.metric_arg = p
        index.add(items)
        order = {"p": p} if name == "minkowski" else {}
        few = queries[: int(np.clip((4e7 if order else 1e9) // items.size, 2, BATCH))]
        peers = {
            "Faiss": (partial(index.search, k=K), few),
            "scikit-learn": (_scikit(items, metric=name, **order), few),
        }
        model = nearflow.KNN(K, name, workers=1, **order).fit(items)
        truth = exact.brute_force(queries[:CHECKED], items, "minkowski", p=p)
        what = f"{name}{f' p={p}' if order else ''}, {set_name}, {size:,} rows"
        yield _beside(what, model, queries, truth, peers, target)


def _scikit(items: Any, **metric: Any) -> Callable[[Any], object]:
    return NearestNeighbors(n_neighbors=K, algorithm="brute", **metric).fit(items).kneighbors


def _faiss_binary(items: np.ndarray, queries: np.ndarray) -> dict[str, Side]:
    sides = {}
    for way, use_heap in ("heap", True), ("counting", False):
        index = faiss.IndexBinaryFlat(8 * items.shape[1])
        index.use_heap = use_heap
        index.add(items)
        sides[f"Faiss binary, {way}"] = partial(index.search, k=K), queries[:128]
    return sides


def _fpsim2(items: np.ndarray, queries: np.ndarray) -> Side:
    """The routine under its engine's `top_k`, on rows in its layout: an id, the words, the count of bits."""

    def laid_out(rows: np.ndarray) -> np.ndarray:
        counts = np.bitwise_count(rows).sum(axis=1, dtype=np.uint64)
        return np.column_stack([np.arange(len(rows), dtype=np.uint64), rows.view(np.uint64), counts])

    table = laid_out(items)
    table = table[np.argsort(table[:, -1])]
    return lambda asked: [GenericSearch(row, table, 0.0, K, 0, 0, len(table)) for row in asked], laid_out(queries[:32])


def _beside(
    what: str, model: Any, queries: Any, truth: np.ndarray, peers: dict[str, Side], target: float | None
) -> Figure:
    """Check our answers, then time them beside the best of the peers."""
    distances, rows = model.kneighbors(queries)
    exact.check_nearest(what, truth, rows[:CHECKED], distances[:CHECKED], K)
    sides = {"ours": (model.kneighbors, queries), **peers}
    with threadpool_limits(1):
        seconds = best_seconds({name: partial(*side) for name, side in sides.items()}, rounds=2, least=0.1)
    rates = {name: sides[name][1].shape[0] / seconds[name] for name in sides}
    best = max(peers, key=rates.__getitem__)
    return Figure(what, rates["ours"], "queries/s", rates[best], best, at_least=target)
