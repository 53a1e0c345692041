"""The same queries through every way in, with short and long vectors and with a small and a large k."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import bytewax.operators as op
import msgspec
import numpy as np
import redis
import urllib3
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, run_main
from confluent_kafka import Producer

import nearflow
from nearflow.store.keys import Keys
from scripts.benchmarks.harness import exact, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.serving import engine
from scripts.benchmarks.sliding.job import row_of

_ITEMS, _SENT_TOGETHER = 5000, 100
_KEYS = Keys("default")


@dataclass
class _Case:
    items: np.ndarray
    queries: np.ndarray
    k: int

    @cached_property
    def lines(self) -> list[bytes]:
        """Vectors have three decimals, which float32 reads back as they were."""
        rows = self.queries.astype(float).round(3).tolist()
        return [msgspec.json.encode({"op": "query", "vector": row}) for row in rows]

    def check(self, last: nearflow.Result) -> None:
        rows, distances = [row_of(each.id) for each in last.neighbors], [each.distance for each in last.neighbors]
        exact.check_nearest("last", exact.brute_force(self.queries[-1:], self.items), [rows], [distances], self.k)


def _timed(case: _Case, answer: Callable[[], nearflow.Result]) -> float:
    """The better of two passes, which leaves out compiling and the writing of `lines`."""
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        last = answer()
        seconds.append(time.perf_counter() - began)
        case.check(last)
    return min(seconds)


def _in_process(case: _Case) -> Iterator[tuple[str, float]]:
    options = {"k": case.k, "reference": case.items}
    model = nearflow.KNN(case.k).fit(case.items)

    def knn() -> nearflow.Result:
        distances, rows = model.kneighbors(case.queries)
        return nearflow.Result(0, "", list(map(nearflow.Neighbor, map(str, rows[-1]), distances[-1])))

    def operator() -> nearflow.Result:
        flow, results = Dataflow("bench"), []
        out = nearflow.operators.knn("knn", op.input("events", flow, TestingSource(case.lines)), **options)
        op.output("results", out.results, TestingSink(results))
        run_main(flow)
        return results[-1]

    yield "`KNN`", _timed(case, knn)
    yield "the operator", _timed(case, operator)
    with processes.scratch() as folder:
        (folder / "events.jsonl").write_bytes(b"\n".join(case.lines))
        yield (
            "`nearflow.replay` of a file",
            _timed(case, lambda: [*nearflow.replay(folder / "events.jsonl", **options)][-1]),
        )


def _served(case: _Case) -> Iterator[tuple[str, float]]:
    with closing(Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 20})) as kafka:
        (broker,) = kafka.list_topics("events", timeout=10).brokers.values()
        topic = f"kafka://{broker.host}:{broker.port}/events"
        with engine.running(topic, "-k", case.k) as running, redis.Redis.from_url(running.url) as server:
            running.client.upsert_many(range(len(case.items)), case.items)
            pool = urllib3.HTTPConnectionPool("127.0.0.1", running.port)

            def streamed(send: Callable[[range], object]) -> nearflow.Result:
                """The mock broker keeps only a few megabytes, so the sender stays just ahead of the engine."""
                seq = running.client.query(case.queries[0]).seq
                step = max(1, 2**20 // len(case.lines[0]))
                for start in range(0, len(case.queries), step):
                    send(range(start, end := min(start + step, len(case.queries))))
                    while (last := _last_result(server)).seq < seq + (end if end == len(case.queries) else start):
                        time.sleep(0.005)
                return last

            def entries(rows: range) -> None:
                with server.pipeline(transaction=False) as pipeline:
                    for row in rows:
                        pipeline.xadd(_KEYS.events, {"op": "query", "f32": case.queries[row].tobytes()})
                    pipeline.execute()

            def messages(rows: range) -> None:
                for row in rows:
                    kafka.produce("events", case.lines[row], partition=0)
                kafka.flush()

            def posts() -> nearflow.Result:
                for start in range(0, len(case.lines), _SENT_TOGETHER):
                    body = b"[%b]" % b",".join(case.lines[start : start + _SENT_TOGETHER])
                    reply = pool.request("POST", "/events", body=body, headers={"Content-Type": "application/json"})
                return msgspec.json.decode(reply.data, type=list[nearflow.Result])[-1]

            yield "`query_many`", _timed(case, lambda: running.client.query_many(case.queries)[-1])
            yield f"HTTP, {_SENT_TOGETHER} a request", _timed(case, posts)
            yield "`XADD` from redis-py", _timed(case, lambda: streamed(entries))
            yield "Kafka's mock broker", _timed(case, lambda: streamed(messages))


def _last_result(server: redis.Redis) -> nearflow.Result:
    ((_, fields),) = server.xrevrange(_KEYS.of("results"), count=1)
    return msgspec.json.decode(fields[b"json"], type=nearflow.Result)


def bench_ways_in() -> Iterator[Figure]:
    for dim, k, count in [(2, 1, 50_000), (2, 1000, 3000), (3072, 10, 3000)]:
        vectors = np.random.default_rng(0).standard_normal((_ITEMS + count, dim)).round(3).astype(np.float32)
        case = _Case(vectors[:_ITEMS], vectors[_ITEMS:], k)
        for way, seconds in (*_in_process(case), *_served(case)):
            yield Figure(f"{way}: {dim:,} values, k = {k:,}", count / seconds, "queries/s")
