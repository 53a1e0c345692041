"""`--recall` beside approximate indexes, at the level of the index: k = 10.

On a static set, rates are for each second of CPU time. On a sliding window all cores work, by the wall clock.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Found, Queries, joined, part_of
from scripts.benchmarks.harness import data, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import faiss
from scripts.benchmarks.harness.timing import CORES, best_seconds
from scripts.benchmarks.searching.ours import K, Ours
from scripts.benchmarks.searching.peers import FastScan, Ivf, USearch
from scripts.benchmarks.searching.plot import Curve, draw
from scripts.benchmarks.sliding import peers

_TARGET, _BATCH, _QUERIES = 0.95, 1024, 2048
_PLOT = Path(__file__).resolve().parents[2] / "docs" / "recall.svg"
_POOL = ThreadPoolExecutor(CORES)


def _search(index: Index, queries: Queries) -> Found:
    edges = np.linspace(0, len(queries.k), CORES + 1, dtype=int)
    return joined(list(_POOL.map(lambda start, end: index.search(part_of(queries, start, end)), edges[:-1], edges[1:])))


def _recall(items: np.ndarray, queries: np.ndarray, rows: np.ndarray, kth: np.ndarray) -> float:
    distances = np.linalg.norm(items[rows].astype(float) - queries[:, None], axis=2)
    return float(np.mean((distances <= kth[:, None] * (1 + 1e-9)) & (rows >= 0)))


def _point(search: Any, items: np.ndarray, queries: np.ndarray, kth: np.ndarray) -> tuple[float, float]:
    rate = len(queries) / best_seconds({"search": search}, rounds=2, least=0.1, clock=time.process_time)["search"]
    return _recall(items, queries, search(), kth), rate


def _our_curve(items: np.ndarray, queries: np.ndarray, kth: np.ndarray) -> Curve:
    """The effort settles first, as it does early in a stream. The audits count in the time."""
    curve = []
    for target in 0.85, 0.9, 0.93, _TARGET, 0.99, None:
        index = Ours(items, recall=target).index
        for batch in np.split(np.tile(queries, (12, 1)), 24) if target else ():
            index.search(Queries(batch, np.full(len(batch), K)))
        search = partial(index.search, Queries(queries, np.full(len(queries), K)))
        curve.append(_point(lambda search=search: search().rows.reshape(-1, K), items, queries, kth))
    return curve


def _peer_curve(peer: Any, items: np.ndarray, queries: np.ndarray, kth: np.ndarray) -> Curve:
    peer.add(np.arange(len(items)), items)
    curve: list[tuple[float, float]] = []
    for effort in 10, 12, 14, 17, 21, 28, 40, 64, 96:
        faiss.omp_set_num_threads(1)  # Its idle threads would spin, and count.
        curve.append(
            _point(lambda effort=effort: peer.search(queries, K, effort).astype(np.int64), items, queries, kth)
        )
        if curve[-1][0] > 0.985:
            break
    return curve


def _at_target(curve: Curve) -> float:
    """The rate at the target recall, between the two nearest points; 0 if it is never reached."""
    recalls, rates = zip(*sorted(curve), strict=True)
    return float(np.interp(_TARGET, recalls, rates, right=0))


def bench_static() -> Iterator[Figure]:
    """Also draws the manual's plot."""
    panels = {}
    for name, size in ("fashion", 70_000), ("sift", 200_000):
        items, queries = data.held_out(data.load(name, size), _QUERIES)
        dim, kth = items.shape[1], Ours(items).search(queries).distances[K - 1 :: K]
        with threadpool_limits(1):
            curves = {"Nearflow": _our_curve(items, queries, kth)}
        for make in (
            partial(peers.Hnswlib, dim, len(items), 16, 64),
            partial(USearch, dim, 16, 64),
            partial(Ivf, items),
            partial(FastScan, items, 2, 4),
            partial(FastScan, items, 4, 10),
        ):
            peer = make()
            curves[peer.name] = _peer_curve(peer, items, queries, kth)
        panels[f"{name}, {len(items):,} × {dim}"] = curves
        best = max(list(curves)[1:], key=lambda peer: _at_target(curves[peer]))
        recall, rate = curves["Nearflow"][3]
        what = f"`--recall {_TARGET}` on {len(items):,} of {name}, reaching {recall:.3f}"
        yield Figure(what, rate, "queries/s", _at_target(curves[best]), f"{best} at {_TARGET}", at_least=1)
    draw(panels, _PLOT)


def _slide(vectors: np.ndarray, window: int, recall: float | None) -> tuple[np.ndarray, float]:
    """Observe each vector after the first window. Returns the distances found, and the events a second."""
    index = Index(metrics.get("euclidean"), "dense", vectors.shape[1], vectors.dtype, recall=recall)
    rows, found = np.zeros(len(vectors), np.int64), []
    with threadpool_limits(1):
        rows[:window] = index.add(vectors[:window], np.arange(window))
        began = time.perf_counter()
        for born in np.split(np.arange(window, len(vectors)), range(_BATCH, len(vectors) - window, _BATCH)):
            rows[born] = index.add(vectors[born], born)
            index.kill(rows[born - window], born)
            found.append(_search(index, Queries(vectors[born], np.full(len(born), K), born - 1)).distances)
            if (old := index.reclaim(born[-1])) is not None:
                rows[index.born[: len(old)]] = np.arange(len(old))
    return np.concatenate(found).reshape(-1, K), (len(vectors) - window) / (time.perf_counter() - began)


def _recalls(vectors: np.ndarray, window: int) -> tuple[np.ndarray, float]:
    """Each event's true recall, and the rate."""
    (found, rate), (exact, _) = _slide(vectors, window, _TARGET), _slide(vectors, window, None)
    return (found <= exact[:, -1:]).mean(axis=1), rate


def bench_sliding() -> Iterator[Figure]:
    for name, window in ("fashion", 20_000), ("sift", 100_000):
        vectors = data.load(name, window + 50_000)
        _slide(vectors[: window + _BATCH], window, _TARGET)  # Loads compiled code.
        recalls, rate = _recalls(vectors, window)
        with processes.redis_server() as url:
            dim = vectors.shape[1]
            all_peers = peers.Hnswlib(dim, window), USearch(dim), Ivf(vectors[:window]), peers.VectorSet(url)
            best = max((peers.tuned(peer, vectors, window, K) for peer in all_peers), key=lambda tuned: tuned.rate)
        what = f"`--recall {_TARGET}` on {name}, window {window:,}, reaching {recalls.mean():.3f}"
        yield Figure(what, rate, "events/s", best.rate, str(best), at_least=2)


def bench_drift() -> Iterator[Figure]:
    """Sift is in the order of its pictures."""
    window = 50_000
    totals = np.cumsum(np.append(0, _recalls(data.load("sift", 11 * window), window)[0]))
    what = f"Least true recall over {window:,} queries in a row, as sift replaces that window ten times"
    yield Figure(what, (totals[window:] - totals[:-window]).min() / window, "", at_least=_TARGET - 0.005)
