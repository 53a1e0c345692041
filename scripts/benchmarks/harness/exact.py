"""Check answers against a float64 brute force."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

_BLOCK = 8192


def brute_force(queries: np.ndarray, items: np.ndarray, metric: Any = "euclidean", **parameters: Any) -> np.ndarray:
    """Every distance, by SciPy's `cdist`, which is given the metric and its parameters."""
    blocks = np.array_split(items, len(items) // _BLOCK + 1)
    return np.hstack([cdist(queries.astype(float), block.astype(float), metric, **parameters) for block in blocks])


def check_nearest(what: str, truth: np.ndarray, rows: Sequence[Any], distances: Sequence[Any], k: int) -> None:
    """Raise unless each query's `rows` are its k nearest, in order, at `distances`.

    `truth` holds a line of distances for each query, with infinity for an item that it may not see.
    """
    for query, (line, found, reported) in enumerate(zip(truth, rows, distances, strict=True)):
        count = min(k, np.count_nonzero(line < np.inf))
        nearest = np.sort(np.partition(line, count - 1)[:count])
        message = f"{what}: the answer to query {query} is not exact"
        if not len(found) == len(set(found)) == count:
            raise AssertionError(f"{message}: it has {len(set(found))} distinct neighbours, not {count}")
        np.testing.assert_allclose(reported, nearest, rtol=1e-9, atol=1e-12, err_msg=message)
        np.testing.assert_allclose(line[np.asarray(found, int)], nearest, rtol=1e-9, atol=1e-12, err_msg=message)


def recall(truth: np.ndarray, rows: Sequence[Any], k: int) -> float:
    """The share of true neighbours among `rows`. One that ties with the k-th counts; a negative row is a gap."""
    hits = 0
    for line, found in zip(truth, rows, strict=True):
        distinct = np.unique(np.asarray(found, int)[:k])
        kth = np.partition(line, k - 1)[k - 1]
        hits += np.count_nonzero(line[distinct[distinct >= 0]] <= kth + 1e-9 * abs(kth))
    return hits / (k * len(truth))
