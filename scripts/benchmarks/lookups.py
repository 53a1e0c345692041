"""Lookups through the clients and HTTP: a durable engine on the text set, cosine, k = 10."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import hnswlib
import msgspec
import numpy as np
import uvloop

from nearflow import AsyncClient
from scripts.benchmarks.harness import data, exact, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import faiss, flat_search
from scripts.benchmarks.harness.timing import CORES, best_seconds
from scripts.benchmarks.serving import echo, engine, load, peers
from scripts.benchmarks.serving.engine import Engine
from scripts.benchmarks.serving.load import Timings

K = 10
CLIENTS = 64
SECONDS = 3
CHECKED = 16
FILTER_TARGETS = {900: 0.8, 500: 0.8, 100: 0.8, 1: 3}  # By the buckets that pass.
OPTIONS = ("--metric", "cosine", "-k", K)


class Catalogue:
    """Each item has a `bucket` from 0 to 999, which says nothing about its vector."""

    def __init__(self) -> None:
        self.items, self.queries = data.held_out(data.load("text"), 512)
        self.buckets = np.random.default_rng(1).permutation(len(self.items)) % 1000
        self.truth = exact.brute_force(self.queries[:CHECKED], self.items, "cosine")

    def query(self, number: int) -> np.ndarray:
        return self.queries[number % len(self.queries)]

    def load(self, running: Engine) -> float:
        """The seconds until every item is durable and a search has seen them."""
        for key in ("warm", None):  # The first pass compiles.
            rows = slice(20_000 if key else None)
            ids = np.arange(len(self.items))[rows]
            began = time.perf_counter()
            running.client.upsert_many(ids, self.items[rows], bucket=self.buckets[rows], key=key)
            running.client.query(self.query(0), key=key)
            seconds = time.perf_counter() - began
            if key:
                running.client.query_many(self.queries[:CLIENTS], key=key)
                running.client.delete_many(ids, key=key)
        return seconds

    def check(self, what: str, results: list[dict[str, Any]], below: int = 1000) -> None:
        rows = [[int(each["id"]) for each in result["neighbors"]] for result in results]
        distances = [[each["distance"] for each in result["neighbors"]] for result in results]
        exact.check_nearest(what, np.where(self.buckets < below, self.truth, np.inf), rows, distances, K)


def _latencies(what: str, ours: Timings, peer: Timings, name: str, **target: float) -> Iterator[Figure]:
    yield Figure(f"{what}, p50", ours.milliseconds(50), "ms", peer.milliseconds(50), name, **target)
    yield Figure(f"{what}, p99", ours.milliseconds(99), "ms", peer.milliseconds(99), name)


def _answers(connect: peers.Connect) -> list[Any]:
    async def ask_all() -> list[Any]:
        async with connect() as ask:
            return [await ask(number) for number in range(CHECKED)]

    return uvloop.run(ask_all())


def _through_client(running: Engine, catalogue: Catalogue, below: int | None = None) -> Timings:
    where = below and {"bucket": {"$lt": below}}

    @asynccontextmanager
    async def connect() -> AsyncIterator[load.Ask]:
        async with AsyncClient(running.url, timeout=engine.PATIENCE) as client:
            yield lambda number: client.query(catalogue.query(number), where=where)

    catalogue.check(f"where {where}", [result.to_dict() for result in _answers(connect)], below or 1000)
    return load.in_tasks(connect, SECONDS, 1, CLIENTS)


def bench_one_client() -> Iterator[Figure]:
    catalogue = Catalogue()
    search = flat_search(catalogue.items, catalogue.queries[:1], K, CORES, faiss.METRIC_INNER_PRODUCT)
    in_process = load.in_threads(lambda number: search(catalogue.query(number)[None]), SECONDS)
    with engine.running(*OPTIONS) as running, processes.scratch() as folder:
        catalogue.load(running)

        def ask(number: int) -> Any:
            return running.client.query(catalogue.query(number))

        catalogue.check("one client", [ask(number).to_dict() for number in range(CHECKED)])
        quiet = load.in_threads(ask, SECONDS)
        yield from _latencies("one client's round trip", quiet, in_process, "one Faiss search", at_most=0.5)

        np.save(folder / "more.npy", catalogue.items)
        send = (processes.NEARFLOW, "send", folder / "more.npy", "--op", "upsert", "--wait", "--redis", running.url)
        before = ask(0).seq
        with processes.started(*send) as loader:
            processes.wait_until(lambda: running.client.query(catalogue.query(0)).seq > before + 2000, loader)
            busy = load.while_true(ask, lambda: loader.poll() is None)
        if loader.returncode:
            raise RuntimeError("the bulk load failed")
        what = "lookups during a bulk load that doubles the set"
        yield Figure(f"{what}, p50", busy.milliseconds(50), "ms", quiet.milliseconds(50), "quiet")
        yield Figure(f"{what}, p99", busy.milliseconds(99), "ms", quiet.milliseconds(99), "quiet", at_most=5)


def bench_tiny_set() -> Iterator[Figure]:
    items = data.load("text", 100)
    with engine.running(*OPTIONS) as running, echo.round_trip(running.url, items[0].tobytes()) as bare_ask:
        running.client.upsert_many(range(len(items)), items)
        if [running.client.query(item).neighbors[0].id for item in items] != [str(n) for n in range(len(items))]:
            raise AssertionError("an item is not its own nearest neighbour")
        sides = (lambda number: running.client.query(items[number % len(items)]), bare_ask)
        rounds = [[load.in_threads(ask, 1) for ask in sides] for _ in range(SECONDS)]
    ours, bare = (min(side, key=lambda timings: timings.milliseconds(50)) for side in zip(*rounds, strict=True))
    yield from _latencies("round trip on 100 items", ours, bare, "XADD and XREAD echo", at_most=2)


def _peers(catalogue: Catalogue) -> Iterator[tuple[str, Timings]]:
    for name, serve in [("Redis VSIM TRUTH", peers.vector_set), ("pgvector", peers.pgvector)]:
        with serve(catalogue.items, catalogue.queries, K) as connect:
            if exact.recall(catalogue.truth, _answers(connect), K) < 0.99:
                raise AssertionError(f"{name} is not doing the same search")
            yield name, load.in_tasks(connect, SECONDS, CLIENTS, 1)


def bench_many_clients() -> Iterator[Figure]:
    catalogue = Catalogue()
    others = dict(_peers(catalogue))
    name, peer = max(others.items(), key=lambda each: each[1].rate)
    bodies = [msgspec.json.encode({"op": "query", "vector": query.tolist()}) for query in catalogue.queries]
    with engine.running(*OPTIONS) as running:
        catalogue.load(running)
        over_http = partial(load.over_http, running.port, bodies)
        catalogue.check("HTTP", _answers(over_http))
        ways = {
            "AsyncClient": _through_client(running, catalogue),
            "Client in threads": load.in_threads(lambda n: running.client.query(catalogue.query(n)), SECONDS, CLIENTS),
            "HTTP": load.in_tasks(over_http, SECONDS, CLIENTS, 1),
        }
    for way, ours in ways.items():
        yield Figure(f"{CLIENTS} clients, {way}", ours.rate, "queries/s", peer.rate, name, at_least=10)
        yield from _latencies(f"{CLIENTS} clients, {way}", ours, peer, name)
    yield from (Figure(f"{CLIENTS} clients, {name} alone", each.rate, "queries/s") for name, each in others.items())


def bench_filters() -> Iterator[Figure]:
    catalogue = Catalogue()
    with engine.running(*OPTIONS) as running:
        catalogue.load(running)
        plain = _through_client(running, catalogue)
        for below, target in FILTER_TARGETS.items():
            ours = _through_client(running, catalogue, below)
            what = f"{CLIENTS} clients, a filter that passes {below / 10:g}%"
            yield Figure(what, ours.rate, "queries/s", plain.rate, "no filter", at_least=target)
        yield from _latencies(what, ours, plain, "no filter")

        batch = np.tile(catalogue.queries, (2, 1))
        filters = {"no filter": None} | {str(below): {"bucket": {"$lt": below}} for below in FILTER_TARGETS}
        sides = {name: partial(running.client.query_many, batch, where=where) for name, where in filters.items()}
        rates = {name: len(batch) / seconds for name, seconds in best_seconds(sides).items()}
    for below, target in FILTER_TARGETS.items():
        what = f"query_many, a filter that passes {below / 10:g}%"
        yield Figure(what, rates[str(below)], "queries/s", rates["no filter"], "no filter", at_least=target)


def bench_bulk_load() -> Iterator[Figure]:
    catalogue = Catalogue()
    count, size = catalogue.items.shape
    with engine.running(*OPTIONS) as running:
        seconds = catalogue.load(running)
        catalogue.check(
            "after the load", [each.to_dict() for each in running.client.query_many(catalogue.queries[:CHECKED])]
        )
    graph = hnswlib.Index("ip", size)
    graph.init_index(count)
    began = time.perf_counter()
    graph.add_items(catalogue.items, num_threads=CORES)
    built = time.perf_counter() - began
    peer = f"hnswlib's build, M = {graph.M}, ef = {graph.ef_construction}"
    yield Figure(
        "bulk load, until durable and searchable", count / seconds, "items/s", count / built, peer, at_least=10
    )
