"""Our index over a fixed set, and the timing of any search on one thread."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Found, Queries
from scripts.benchmarks.harness import exact
from scripts.benchmarks.harness.timing import best_seconds

K, QUERIES, CHECKED = 10, 1024, 16


class Ours:
    def __init__(self, items: np.ndarray, metric: Any = "euclidean", **options: Any) -> None:
        self.index = Index(metrics.get(metric), "dense", items.shape[1], items.dtype, **options)
        self.index.add(items, np.arange(len(items)))

    def search(self, vectors: np.ndarray) -> Found:
        return self.index.search(Queries(vectors, np.full(len(vectors), K)))

    def rows(self, vectors: np.ndarray) -> np.ndarray:
        return self.search(vectors).rows.reshape(-1, K)

    def check(self, what: str, queries: np.ndarray, truth: np.ndarray) -> None:
        """Search all the queries, and compare the first few answers with their lines of `truth`."""
        found = self.search(queries)
        rows, distances = (column.reshape(-1, K)[: len(truth)] for column in (found.rows, found.distances))
        exact.check_nearest(what, truth, rows, distances, K)


def rates(
    searches: Mapping[str, Callable[[np.ndarray], Any]], queries: np.ndarray, batch: int = QUERIES
) -> dict[str, float]:
    """Queries a second of CPU time, for each search, on one thread."""

    def run(search: Callable[[np.ndarray], Any]) -> None:
        for start in range(0, len(queries), batch):
            search(queries[start : start + batch])

    with threadpool_limits(1):
        seconds = best_seconds(
            {name: partial(run, search) for name, search in searches.items()}, rounds=2, clock=time.process_time
        )
    return {name: len(queries) / spent for name, spent in seconds.items()}
