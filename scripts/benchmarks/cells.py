"""Exact search where cells can be skipped, and where they cannot: one thread, k = 10, batches of 1,024."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
import psutil
from scipy.spatial import cKDTree

from scripts.benchmarks.harness import data, exact
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.searching.ours import CHECKED, QUERIES, K, Ours, rates

_PIECE = 50_000


def _beside_tree(what: str, vectors: np.ndarray, at_least: float) -> Figure:
    items, queries = data.held_out(vectors, 16 * QUERIES if len(vectors) > 50_000 else 4 * QUERIES)
    ours = Ours(items)
    ours.check(what, queries, exact.brute_force(queries[:CHECKED], items))
    trees = {
        f"{size} {balanced}": cKDTree(items, size, balanced_tree=balanced)
        for size in (16, 48)
        for balanced in (True, False)
    }
    rate = rates(
        {"ours": ours.search} | {name: lambda batch, tree=tree: tree.query(batch, K) for name, tree in trees.items()},
        queries,
    )
    return Figure(what, rate.pop("ours"), "queries/s", max(rate.values()), "SciPy cKDTree", at_least)


def bench_shuttle() -> Iterator[Figure]:
    yield _beside_tree("Scan of Shuttle", data.load("shuttle"), 2)


def bench_points() -> Iterator[Figure]:
    for size in 100_000, 1_000_000:
        points = np.random.default_rng(0).random((size, 3), np.float32)
        yield _beside_tree(f"Scan of {size:,} uniform 3-d points", points, 1)


def bench_gaussian() -> Iterator[Figure]:
    items, queries = data.held_out(np.random.default_rng(0).standard_normal((200_000, 128), np.float32), QUERIES)
    ours = Ours(items)
    ours.check("Gaussian", queries, exact.brute_force(queries[:CHECKED], items))
    with mock.patch.dict(os.environ, NEARFLOW_CELLS="never"):
        plain = Ours(items)
    rate = rates({"ours": ours.search, "plain": plain.search}, queries)
    yield Figure("Scan of 200,000 Gaussian 128-d vectors", rate["ours"], "queries/s", rate["plain"], "cells off", 0.95)


def _piece(dim: int, number: int, count: int) -> np.ndarray:
    """Points around 2,000 centres, whose spread falls off along the axes as that of embeddings does."""
    centres, random = (
        np.random.default_rng(0).standard_normal((2000, dim), np.float32),
        np.random.default_rng(number + 1),
    )
    points = centres[random.integers(len(centres), size=count)] + 0.5 * random.standard_normal((count, dim), np.float32)
    return points / np.sqrt(np.arange(1, dim + 1, dtype=np.float32))


def _grown(dim: int, size: int) -> tuple[float, float]:
    """Microseconds a query and bytes an item, for a set that has arrived piece by piece."""
    queries, process = _piece(dim, 10**6, QUERIES), psutil.Process()
    Ours(_piece(dim, 0, _PIECE)).search(queries)  # So that compiled code and BLAS's buffers are not counted.
    before, ours = process.memory_info().rss, Ours(queries[:0])
    nearest = np.full(4, np.inf)
    for start in range(0, size, _PIECE):
        piece = _piece(dim, start, min(_PIECE, size - start))
        nearest = np.minimum(nearest, exact.brute_force(queries[:4], piece).min(axis=1))
        ours.index.add(piece, np.arange(start, start + len(piece)))
        ours.index.reclaim(-1)
    del piece
    np.testing.assert_allclose(ours.search(queries).distances[: 4 * K : K], nearest, rtol=1e-9)
    return 1e6 / rates({"ours": ours.search}, queries)["ours"], (process.memory_info().rss - before) / size


def bench_sizes() -> Iterator[Figure]:
    """Each size in a process of its own, so that its memory can be told."""
    for size in 10_000, 100_000, 1_000_000, 10_000_000:
        returning = mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="65536")  # Or glibc keeps freed temporaries.
        with returning, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            microseconds, memory = pool.submit(_grown, 64, size).result()
        what = f"{size:,} clustered 64-d vectors of 256 bytes"
        yield Figure(f"{what}: time", microseconds, "µs a query")
        yield Figure(f"{what}: the index's memory", memory, "bytes an item")
