"""Graph indexes doing the sliding-window job, at the least effort that reaches a recall.

They have every advantage: nothing is decoded or made durable, events come in batches, and the graph is fresh.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import hnswlib
import numpy as np
import redis

from scripts.benchmarks.harness import exact
from scripts.benchmarks.harness.timing import CORES

# Events of one batch do not see each other, so a much larger one would cost recall.
_BATCH = 64
_TRIAL = 32 * _BATCH
_CHECKED = 256
_EFFORTS = (10, 12, 14, 17, 20, 24, 29, 35, 42, 50, 64, 80, 100, 128, 192, 256, 384, 512)


class Peer(Protocol):
    """An approximate index whose ids are row numbers."""

    name: str
    cosine: bool  # It has no Euclidean distance, so its recall is judged by cosine.

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None: ...
    def remove(self, rows: np.ndarray) -> None: ...
    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray: ...


class Hnswlib:
    name, cosine = "hnswlib", False

    def __init__(self, dim: int, window: int, links: int = 8, build_effort: int = 24) -> None:
        self._index = hnswlib.Index("l2", dim)
        self._index.init_index(window, M=links, ef_construction=build_effort, allow_replace_deleted=True)
        self._index.set_num_threads(CORES)

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        self._index.add_items(vectors, rows, replace_deleted=True)

    def remove(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self._index.mark_deleted(row)

    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray:
        self._index.set_ef(effort)
        return self._index.knn_query(vectors, k)[0]


class VectorSet:
    """Redis searches, and prepares an insert, on a thread for each connection."""

    name, cosine = "Redis vector set", True

    def __init__(self, url: str, links: int = 8, build_effort: int = 24) -> None:
        self._client = redis.Redis.from_url(url, protocol=2, socket_timeout=None)
        self._client.response_callbacks.pop("VSIM", None)
        self._settings = ("CAS", "M", links, "EF", build_effort)
        self._pool = ThreadPoolExecutor(CORES)

    def _send(self, commands: list[tuple[object, ...]]) -> list[object]:
        def send_share(share: np.ndarray) -> list[object]:
            pipeline = self._client.pipeline(transaction=False)
            for each in share:
                pipeline.execute_command(*commands[each])
            return pipeline.execute()

        shares = np.array_split(np.arange(len(commands)), max(CORES, len(commands) // 1024))
        return [reply for replies in self._pool.map(send_share, shares) for reply in replies]

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        pairs = zip(rows.tolist(), vectors, strict=True)
        self._send([("VADD", "items", "FP32", vector.tobytes(), row, *self._settings) for row, vector in pairs])

    def remove(self, rows: np.ndarray) -> None:
        self._send([("VREM", "items", row) for row in rows.tolist()])

    def search(self, vectors: np.ndarray, k: int, effort: int) -> np.ndarray:
        replies = self._send([("VSIM", "items", "FP32", each.tobytes(), "COUNT", k, "EF", effort) for each in vectors])
        return np.array([[*map(int, reply), *[-1] * (k - len(reply))] for reply in replies])


@dataclass(frozen=True)
class Tuned:
    name: str
    rate: float  # Events a second.
    recall: float

    def __str__(self) -> str:
        return f"{self.name} at recall {self.recall:.3f}"


def _slide(peer: Peer, vectors: np.ndarray, window: int, first: int, k: int, effort: int) -> np.ndarray:
    found = []
    for rows in np.arange(first, first + _TRIAL).reshape(-1, _BATCH):
        batch = vectors[rows]
        found.append(peer.search(batch, k, effort).astype(np.int64))
        peer.remove(rows - window)
        peer.add(rows, batch)
    return np.vstack(found)


def _recall(span: np.ndarray, found: np.ndarray, k: int, cosine: bool) -> float:
    """`span` is a window and then the events of a trial; `found` counts from its start."""
    span, window = span.astype(np.float64), len(span) - len(found)
    if cosine:
        span /= np.linalg.norm(span, axis=1, keepdims=True).clip(1e-300)
    events = np.random.default_rng(0).choice(len(found), _CHECKED, replace=False)
    # Ordered as the distances are, and one matrix product.
    truth = span[window + events] @ span.T
    truth *= -2
    truth += np.einsum("ij,ij->i", span, span)
    for line, event in zip(truth, events, strict=True):
        line[:event] = line[window + event :] = np.inf
    return exact.recall(truth, found[events], k)


def tuned(peer: Peer, vectors: np.ndarray, window: int, k: int, recall: float = 0.95) -> Tuned:
    """Fill an empty peer's window, then slide it with more and more effort until the measured recall is reached."""
    peer.add(np.arange(window), vectors[:window])
    for trial, effort in enumerate(_EFFORTS):
        first = window + trial * _TRIAL
        began = time.perf_counter()
        found = _slide(peer, vectors, window, first, k, effort)
        rate = _TRIAL / (time.perf_counter() - began)
        measured = _recall(vectors[first - window : first + _TRIAL], found - (first - window), k, peer.cosine)
        if measured >= recall:
            break
    return Tuned(peer.name, rate, measured)
