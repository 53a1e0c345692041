"""`GET /metrics`, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from nearflow.http.monitor import LATENCY_BUCKETS, Monitor
from nearflow.http.sampler import Sampler


class Metrics(Collector):
    def __init__(self, monitor: Monitor, sampler: Sampler) -> None:
        self.statuses: Counter[int] = Counter()
        self.durations = Histogram(
            "nearflow_http_request_duration_seconds",
            "How long POST /events takes.",
            buckets=LATENCY_BUCKETS,
            registry=None,
        )
        self._monitor = monitor
        self._sampler = sampler
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        seen = self._monitor.seen()
        yield CounterMetricFamily("nearflow_events", "Events committed by this process.", seen.events)
        yield CounterMetricFamily("nearflow_rejected_events", "Those of them that were rejected.", seen.rejected)
        yield _labelled("nearflow_outputs", "Outputs committed by this process.", "type", seen.outputs)
        statuses = {str(status): count for status, count in self.statuses.items()}
        yield _labelled("nearflow_http_requests", "Answers to POST /events.", "status", statuses)
        for name, text, value in self._gauges():
            if value is not None:
                yield GaugeMetricFamily(f"nearflow_{name}", text, value)
        for collector in (self._monitor.latency, self.durations, self._process):
            yield from collector.collect()

    def _gauges(self) -> Iterator[tuple[str, str, float | None]]:
        status, backlog = self._sampler.status, self._sampler.backlog
        yield "redis_up", "Whether Redis answers.", int(status is not None)
        if status is None or backlog is None:
            return
        yield "items", "Items in the reference set.", status.items
        yield "watches", "Standing queries.", status.watches
        yield "waiting_events", "Events that wait for the watermark.", status.waiting
        yield "lag", "Input that is not yet committed.", status.lag
        yield "lag_seconds", "The age of the oldest uncommitted entry in the Redis stream.", backlog.seconds
        if standing := self._monitor.seen().standing:
            yield "clock_timestamp_seconds", "The greatest event time processed.", _seconds(standing.clock)
            yield "watermark_timestamp_seconds", "The watermark.", _seconds(standing.watermark)
            yield "recall", "The recall measured under --recall.", standing.recall


def _labelled(name: str, text: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(name, text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _seconds(micros: int | None) -> float | None:
    return None if micros is None else micros / 1e6
