"""What the engine has done lately, for the dashboard and the metrics."""

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from prometheus_client import Histogram

from nearflow.answers import Answered, Standing
from nearflow.outputs import STREAMS, Output, Result

HISTORY = 300  # Moments, one a second.
LATEST = 8
_DISTANCES = 5_000
_SAMPLED_A_BATCH = 64
LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)


class Moment(msgspec.Struct, array_like=True):
    time: float  # Unix seconds.
    rate: float
    lag: int
    latency: float | None  # From a batch's read to its commit: the median and the worst, in seconds.
    worst_latency: float | None
    items: int


class Reach(NamedTuple):
    """The distances of a result's nearest and farthest neighbours."""

    nearest: float
    farthest: float


@dataclass(frozen=True)
class Seen:
    """A consistent copy of a monitor's figures. Counts are those of this run."""

    standing: Standing | None
    events: int
    rejected: int
    outputs: dict[str, int]
    latest: dict[str, list[Output]]
    reaches: list[Reach]
    history: list[Moment]


class Monitor:
    """`add` runs on the engine's commit thread, so it only counts and keeps references."""

    def __init__(self) -> None:
        self.latency = Histogram(
            "nearflow_batch_latency_seconds",
            "From reading a batch to committing it.",
            buckets=LATENCY_BUCKETS,
            registry=None,
        )
        self._lock = threading.Lock()
        self._standing: Standing | None = None
        self._events = self._rejected = 0
        self._outputs = dict.fromkeys(STREAMS.values(), 0)
        self._latest = {stream: deque[Output](maxlen=LATEST) for stream in self._outputs}
        self._reaches: deque[Reach] = deque(maxlen=_DISTANCES)
        self._latencies: deque[float] = deque(maxlen=10_000)
        self._history: deque[Moment] = deque(maxlen=HISTORY)
        self._marked = time.monotonic(), 0

    def add(self, answered: Answered) -> None:
        latency = time.monotonic() - answered.began
        with self._lock:
            self._standing = answered.standing
            self._events += answered.events
            self._rejected += answered.rejected
            if answered.events:
                self._latencies.append(latency)
                self.latency.observe(latency)
            if answered.outputs:
                self._keep(answered)

    def mark(self, lag: int, items: int) -> None:
        """Close the current moment."""
        with self._lock:
            (then, before), now = self._marked, time.monotonic()
            self._marked = now, self._events
            latencies = sorted(self._latencies)
            self._latencies.clear()
            median, worst = (latencies[len(latencies) // 2], latencies[-1]) if latencies else (None, None)
            self._history.append(Moment(time.time(), (self._events - before) / (now - then), lag, median, worst, items))

    def seen(self) -> Seen:
        with self._lock:
            latest = {stream: list(reversed(outputs)) for stream, outputs in self._latest.items()}
            counts = self._events, self._rejected, dict(self._outputs)
            return Seen(self._standing, *counts, latest, list(self._reaches), list(self._history))

    def _keep(self, answered: Answered) -> None:
        outputs = answered.outputs
        streams = [STREAMS[type(output)] for output in outputs]
        for stream, count in Counter(streams).items():
            self._outputs[stream] += count
            own = (
                outputs if count == len(outputs) else [o for o, s in zip(outputs, streams, strict=True) if s == stream]
            )
            self._latest[stream] += own[-LATEST:]
            if stream == "results":
                sample = own[:: 1 + count // _SAMPLED_A_BATCH]
                self._reaches += (
                    Reach(each.neighbors[0].distance, each.neighbors[-1].distance)
                    for each in sample
                    if isinstance(each, Result) and each.neighbors
                )
