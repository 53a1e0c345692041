"""The exact scan of the dot-product family, at the level of the index: one thread, k = 10."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import rel_entr

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Queries, matching
from scripts.benchmarks.harness import data, exact
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import faiss, flat_search
from scripts.benchmarks.searching.ours import CHECKED, QUERIES, K, Ours, rates

_FLAT = "Faiss IndexFlat"


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _sample(name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Items and queries from all over a set, with no constant vector."""
    vectors = data.load(name)
    rows = np.random.default_rng(1).permutation(np.flatnonzero(np.ptp(vectors, axis=1)))
    return data.held_out(vectors[np.sort(rows[: size + QUERIES])], QUERIES)


def _batches(name: str, metric: str, at_best: float) -> Iterator[Figure]:
    items, queries = data.held_out(data.load(name), QUERIES)
    ours = Ours(items, metric)
    ours.check(name, queries, exact.brute_force(queries[:CHECKED], items, metric))
    kind = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    for batch, asked, at_least in (1, 16, 7), (64, 256, 3.5), (1024, 1024, at_best):
        sides = {"ours": ours.search, _FLAT: flat_search(items, queries[:batch], K, 1, kind)}
        rate = rates(sides, queries[:asked], batch)
        yield Figure(f"Scan of {name}, batches of {batch:,}", rate["ours"], "queries/s", rate[_FLAT], _FLAT, at_least)


def bench_fashion() -> Iterator[Figure]:
    return _batches("fashion", "euclidean", 8)


def bench_sift() -> Iterator[Figure]:
    return _batches("sift", "euclidean", 8)


def bench_text() -> Iterator[Figure]:
    """Its vectors have unit length already."""
    return _batches("text", "cosine", 3.5)


def _truth(name: str, queries: np.ndarray, items: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    if name == "mahalanobis":
        return exact.brute_force(queries @ whitening, items @ whitening)
    if name not in ("dot", "tanimoto"):
        return exact.brute_force(queries, items, "correlation" if name == "pearson" else name)
    products = queries.astype(float) @ items.T
    lengths = [np.einsum("ij,ij->i", each, each, dtype=float) for each in (queries, items)]
    return -products if name == "dot" else 1 - products / (lengths[0][:, None] + lengths[1] - products)


def _family(name: str, size: int) -> Iterator[Figure]:
    """Faiss is given transformed vectors for free. It has no Tanimoto distance, so there it only takes dot products."""
    items, queries = _sample(name, size)
    covariance = np.cov(items[:: len(items) // 20_000 + 1].T)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    euclidean, product = faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT
    ratios = []
    for metric, kind, transform in [
        ("euclidean", euclidean, np.asarray),
        ("cosine", product, _unit),
        ("dot", product, np.asarray),
        ("pearson", product, lambda vectors: _unit(vectors - vectors.mean(axis=1, keepdims=True))),
        ("mahalanobis", euclidean, lambda vectors: vectors @ whitening.astype(np.float32)),
        ("tanimoto", product, np.asarray),
    ]:
        ours = Ours(items, metrics.get(metric, covariance=covariance) if metric == "mahalanobis" else metric)
        ours.check(metric, queries, _truth(metric, queries[:4], items, whitening))
        asked = transform(queries)
        peer = partial(flat_search(transform(items), asked[:128], K, 1, kind), asked)
        rate = rates({"ours": ours.search, _FLAT: lambda _, peer=peer: peer()}, queries)
        ratios.append(rate["ours"] / rate[_FLAT])
        yield Figure(f"`{metric}` on {len(items):,} of {name}", rate["ours"], "queries/s", rate[_FLAT], _FLAT, 3)
    mean = statistics.geometric_mean(ratios)
    yield Figure(f"Geometric mean of those six, on {len(items):,} of {name}", mean, "× Faiss", at_least=4)


def bench_family_small() -> Iterator[Figure]:
    return _family("sift", 10_000)


def bench_family_large() -> Iterator[Figure]:
    return _family("sift", 1_000_000)


def _by_product(factor: np.ndarray, own: np.ndarray, asked: np.ndarray) -> None:
    """The k least of own − asked·factor, in float32."""
    for start in range(0, len(asked), 128):
        np.argpartition(own - asked[start : start + 128] @ factor.T, K, axis=1)


def bench_divergences() -> Iterator[Figure]:
    """Sift's histograms, with 1 added to each bin so that every divergence is finite."""
    items, queries = (vectors + 1 for vectors in _sample("sift", 100_000))
    p, q = (vectors / vectors.sum(axis=1, keepdims=True, dtype=float) for vectors in (queries, items))
    forth, back = (np.array([rel_entr(*(share, q)[::way]).sum(axis=1) for share in p[:4]]) for way in (1, -1))
    for name, truth, peer in [
        ("kl", forth, (np.log(q), np.zeros(1), p)),
        (
            "symmetric_kl",
            (forth + back) / 2,
            (np.hstack([np.log(q), q]), (q * np.log(q)).sum(axis=1), np.hstack([p, np.log(p)])),
        ),
    ]:
        ours, product = Ours(items, name), partial(_by_product, *(each.astype(np.float32) for each in peer))
        ours.check(name, queries, truth)
        rate = rates({"ours": ours.search, "numpy": lambda _, product=product: product()}, queries)
        yield Figure(
            f"`{name}` on 100,000 of sift", rate["ours"], "queries/s", rate["numpy"], "NumPy matrix product", 2
        )


def bench_filters() -> Iterator[Figure]:
    items, queries = data.held_out(data.load("text"), QUERIES)
    ours, truth = Ours(items, "cosine"), exact.brute_force(queries[:CHECKED], items, "cosine")
    for share in 0.5, 0.1, 0.02, 0.001:
        mask = np.random.default_rng(0).random(len(items)) < share
        filtered = Queries(queries, np.full(QUERIES, K), masks=[mask], mask_of=np.zeros(QUERIES, np.int64))
        found, what = ours.index.search(filtered), f"Scan of text with a filter that passes {share:.1%}"
        answers = (column.reshape(-1, K)[:CHECKED] for column in (found.rows, found.distances))
        exact.check_nearest(what, np.where(mask, truth, np.inf), *answers, K)
        rate = rates({"filtered": lambda _, asked=filtered: ours.index.search(asked), "plain": ours.search}, queries)
        yield Figure(what, rate["filtered"], "queries/s", rate["plain"], "no filter", 3 if share == 0.001 else 0.8)


def bench_radius_watches() -> Iterator[Figure]:
    """The radius is the median distance from an event to its nearest watch."""
    watches, events = _sample("sift", 100_000)
    truth = exact.brute_force(events[:64], watches)
    radius = float(np.median(truth.min(axis=1)))
    index = Index(metrics.get("euclidean"), "dense", watches.shape[1], np.float32, standing=True)
    index.add(watches, np.arange(len(watches)), radii=np.full(len(watches), radius))
    found = index.search(matching(events))
    for line, rows in zip(truth, np.split(found.rows, found.offsets[1:]), strict=False):
        np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(line <= radius))
    flat = faiss.IndexFlatL2(watches.shape[1])
    flat.add(watches)
    faiss.cvar.distance_compute_blas_threshold = 0
    rate = rates(
        {"ours": lambda part: index.search(matching(part)), "faiss": lambda batch: flat.range_search(batch, radius**2)},
        events,
    )
    yield Figure(
        "Index of 100,000 radius watches on sift", rate["ours"], "events/s", rate["faiss"], "Faiss range_search", 2
    )
