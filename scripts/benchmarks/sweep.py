"""Awkward inputs that nothing is tuned to, where a cliff would show."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import numpy as np

import nearflow
from scripts.benchmarks.harness import exact, timing
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import flat_search

_QUERIES, _CHECKED = 512, 16
_SMALL, _WINDOW = 10_000, 2000
_RANDOM = np.random.default_rng(0)


def _normal(count: int, dim: int) -> np.ndarray:
    return _RANDOM.standard_normal((count, dim), np.float32)


def _clustered(count: int, dim: int, centres: int = 100, spread: float = 0.5) -> np.ndarray:
    return _normal(centres, dim)[_RANDOM.integers(centres, size=count)] + spread * _normal(count, dim)


# How the items and queries are made, and k.
_SETS: dict[str, tuple[Callable[[], np.ndarray], int]] = {
    "100,000 × 2": (lambda: _normal(100_000, 2), 10),
    "10,000 × 3,072": (lambda: _clustered(10_000, 3072), 10),
    "200 × 32": (lambda: _normal(200 + _QUERIES, 32), 10),
    "100,000 × 128, k = 1": (lambda: _clustered(100_000, 128), 1),
    "100,000 × 128, k = 1,000": (lambda: _clustered(100_000, 128), 1000),
    "30,000 × 768, k = 1,000": (lambda: _clustered(30_000, 768), 1000),
    "100,000 × 64, copies of 20 vectors": (lambda: _clustered(100_000, 64, 20, 0), 10),
    "100,000 × 64, near copies of 20": (lambda: _clustered(100_000, 64, 20, 1e-4), 10),
    "100,000 × 32, sorted": (lambda: np.cumsum(np.abs(_normal(100_000, 32)), axis=0), 10),
    "100,000 × 64, heavy-tailed": (lambda: _RANDOM.standard_cauchy((100_000, 64)).astype(np.float32), 10),
}


def bench_knn() -> Iterator[Figure]:
    for name, (make, k) in _SETS.items():
        items, queries = np.split(make(), [-_QUERIES])
        model = nearflow.KNN(k, workers=1).fit(items)
        distances, rows = model.kneighbors(queries[:_CHECKED])
        exact.check_nearest(name, exact.brute_force(queries[:_CHECKED], items), rows, distances, k)
        sides = {"ours": model.kneighbors, "flat": flat_search(items, queries, k, threads=1)}
        seconds = timing.best_seconds({side: partial(search, queries) for side, search in sides.items()}, rounds=2)
        rates = [_QUERIES / each for each in seconds.values()]
        yield Figure(f"`KNN` on {name}", rates[0], "queries/s", rates[1], "Faiss IndexFlat")


def _lines(count: int, fields: Callable[[int], dict], dim: int = 32) -> list[bytes]:
    vectors = _normal(count, dim).astype(float).round(3).tolist()
    return [msgspec.json.encode({"id": n, "vector": vector} | fields(n)) for n, vector in enumerate(vectors)]


# The fields of event n, and the options. The work that an event needs does not grow with the stream's length.
_STREAMS: dict[str, tuple[Callable[[int], dict], dict]] = {
    "a plain window": (lambda n: {}, {"window": _WINDOW}),
    "one vector over and over": (lambda n: {"vector": [1] * 32}, {}),
    "a delete for each write": (lambda n: {"op": "delete", "id": n - 1001, "vector": None} if n % 2 else {}, {}),
    "a key for every five events": (lambda n: {"key": n // 5}, {}),
    "4 KB attributes, filtered": (
        lambda n: {"text": "x" * 4000, "g": n % 9, "where": {"g": 1}},
        {"window": _WINDOW},
    ),
    "`group_by` with fewer than k groups": (lambda n: {"g": n % 3, "group_by": "g"}, {"window": _WINDOW}),
    "every other event rejected": (lambda n: {"vector": "no"} if n % 2 else {}, {"window": _WINDOW}),
}


def _microseconds_an_event(events: list[bytes], options: dict) -> float:
    def consume() -> None:
        assert sum(1 for _ in nearflow.replay(events, k=10, **options)) >= len(events) // 2

    return (
        timing.best_seconds({"ours": consume}, rounds=2, least=0, clock=time.process_time)["ours"] * 1e6 / len(events)
    )


def bench_ten_times() -> Iterator[Figure]:
    for name, (fields, options) in _STREAMS.items():
        events = _lines(10 * _SMALL, fields)
        long, short = _microseconds_an_event(events, options), _microseconds_an_event(events[:_SMALL], options)
        what = f"`replay` of {len(events):,} events, {name}"
        yield Figure(what, long, "µs of CPU an event", short, f"{_SMALL:,} events", at_most=1.5)
