"""Both clients against a real engine. Each test has a key, and so a reference set, of its own."""

import asyncio
import inspect
import multiprocessing
import subprocess
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pytest
import redis
import scipy.sparse
from scipy.spatial.distance import cdist

from nearflow import Alert, AsyncClient, Client, NearflowError, Rejected, Result, Update, UsageError
from nearflow.client import Deferred, NoEngine, RejectedEvent, Timeout
from tests.client import live


class Awaited:
    """An `AsyncClient` behind blocking calls, so that one test serves both clients."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        self._runner = asyncio.Runner()
        self._client = AsyncClient(*arguments, **settings)

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))

    def close(self) -> None:
        self._runner.run(self._client.close())
        self._runner.close()


@pytest.fixture(scope="module")
def engine(redis_url: str) -> Iterator[live.Engine]:
    with live.engine(redis_url, f"clients-{uuid.uuid4().hex}", "-k", 3, "--dim", 2) as running:
        yield running


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "async"])
def kind(request: pytest.FixtureRequest) -> Any:
    return request.param


@pytest.fixture
def client(kind: Any, engine: live.Engine) -> Iterator[Client]:
    with closing(kind(engine.redis_url, name=engine.name, timeout=live.PATIENCE)) as made:
        yield made


@pytest.fixture
def key(name: str) -> str:
    return name


def ids(result: Result | Update) -> list[str]:
    return [neighbor.id for neighbor in result.neighbors]


def test_a_client_reads_its_own_writes(client: Client, key: str) -> None:
    client.upsert("a", [0, 0], key=key, genre="drama")
    client.upsert(7, np.array([3, 4], np.float32), key=key, genre="drama", year=np.int64(1999), attrs={"k": 1})
    client.upsert("c", np.array([[1, 0]]), key=key, genre="comedy")
    (found,) = client.query(like=["a"], where={"genre": "drama"}, include=["year", "k"], key=key).neighbors
    assert (found.id, found.distance, found.attrs) == ("7", 5.0, {"year": 1999, "k": 1})
    client.delete("a", key=key)
    assert ids(client.query([0, 0], exclude={7}, key=key)) == ["c"]
    assert ids(client.observe("d", [1, 1], k=1, key=key, genre="war")) == ["c"]
    assert client.query([1, 1], k=1, vote="genre", key=key).vote == "war"


def test_bulk_calls_span_batches_and_match_scipy(client: Client, key: str) -> None:
    rng = np.random.default_rng(0)
    items, queries = rng.random((3000, 2), np.float32), rng.random((1100, 2), np.float32)
    client.upsert_many(np.arange(3000), items, key=key, odd=np.arange(3000) % 2 == 1)
    client.delete_many(range(0, 3000, 4), key=key)
    distances = cdist(queries, items)
    distances[:, np.arange(3000) % 4 != 2] = np.inf
    results = client.query_many(queries, where={"odd": False}, key=key)
    assert [ids(each) for each in results] == np.argsort(distances)[:, :3].astype(str).tolist()


def test_bulk_calls_take_lists_and_rows_of_attributes(client: Client, key: str) -> None:
    client.upsert_many([], np.empty((0, 2)), key=key)
    client.upsert_many(["a", "b"], [[0, 1], [0, 2]], key=key, attrs=[{"n": 1}, {"n": 3}])
    assert [each.average for each in client.query_many([[0, 0]], average="n", key=key)] == [2]
    with pytest.raises(UsageError, match="genre must be a sequence"):
        client.upsert_many(["a", "b"], np.eye(2), genre="dr")


@pytest.mark.parametrize(
    ("vector", "search", "cause"),
    [
        ([1, 2, 3], {}, "3 values"),
        (np.array([1, np.nan]), {}, "NaN|finite"),
        ([1, 2], {"k": 0}, "k"),
        ([1, 2], {"wher": {}}, "wher"),
        (None, {"like": ["nobody"]}, "nobody"),
    ],
)
def test_a_rejected_event_raises_with_its_cause(client: Client, vector: Any, search: dict, cause: str) -> None:
    with pytest.raises(RejectedEvent, match=cause):
        client.query(vector, **search)


def test_what_json_would_distort_is_refused_before_it_is_sent(client: Client) -> None:
    with pytest.raises(ValueError, match="radius must be a finite"):
        client.query([1, 2], radius=float("inf"))
    with pytest.raises(ValueError, match="one row"):
        client.query(np.eye(2))
    with pytest.raises(ValueError, match="no JSON form"):
        client.upsert("a", [1, 2], odd=object())


def test_one_bad_row_does_not_stop_a_bulk_write(client: Client, key: str) -> None:
    with pytest.raises(RejectedEvent) as raised:
        client.upsert_many(["a", "b", "c"], np.array([[0, 0], [np.inf, 0], [2, 0]]), key=key)
    assert [each.id for each in raised.value.rejections] == ["b"]
    assert ids(client.query([0, 0], key=key)) == ["a", "c"]


def test_send_returns_every_output(client: Client, key: str) -> None:
    events = [{"id": "a", "vector": np.zeros(2), "key": key}, {"op": "nonsense"}, {"vector": [0, 1], "key": key}]
    assert [type(output) for output in client.send(iter(events), op="observe")] == [Result, Rejected, Result]


def test_times_and_durations_take_pythons_types(client: Client, key: str) -> None:
    written = datetime.now(UTC) - timedelta(seconds=1)
    client.upsert("a", [0, 0], key=key, time=written, ttl=timedelta(milliseconds=500))
    assert ids(client.query([0, 0], key=key)) == ["a"]
    client.tick(written + timedelta(milliseconds=500))
    assert ids(client.query([0, 0], key=key)) == []


def test_watches_reach_the_alerts_iterator(client: Client, engine: live.Engine, key: str) -> None:
    with Client(engine.redis_url, name=engine.name) as listener:
        alerts = listener.alerts(timeout=0.2)
        assert client.watch("near", [0, 0], radius=1, key=key) is None
        assert ids(client.watch("top", [9, 9], k=1, key=key)) == []
        client.upsert("a", [0, 1], key=key)
        client.unwatch("near", key=key)
        client.upsert("b", [0, 0], key=key)
        assert [(type(each), each.watch) for each in alerts] == [(Update, "top"), (Alert, "near"), (Update, "top")]


def test_a_write_whose_answer_is_lost_takes_effect_once(kind: Any, engine: live.Engine, key: str) -> None:
    with closing(live.Relay(engine.redis_url)) as relay, closing(kind(relay.url, name=engine.name)) as client:
        before = client.query([0, 0], key=key).seq
        relay.cut_after(b"only-once")
        assert client.observe(None, [0, 0], key=key, note="only-once").seq == before + 1
        live.until(lambda: relay.cuts, 10)
        after = client.query([0, 0], key=key)
    assert (after.seq, len(after.neighbors)) == (before + 2, 1)


def test_threads_share_a_client(engine: live.Engine, key: str) -> None:
    def own_write(number: int) -> list[str]:
        client.upsert(number, [number, 0], key=key)
        return ids(client.query([number, 0], k=1, key=key))

    with Client(engine.redis_url, name=engine.name) as client, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(own_write, range(200))) == [[str(number)] for number in range(200)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_its_parents_client(engine: live.Engine, key: str) -> None:
    with Client(engine.redis_url, name=engine.name, timeout=10) as client:
        client.upsert("parent", [0, 0], key=key)
        child = multiprocessing.get_context("fork").Process(target=lambda: client.upsert("child", [1, 0], key=key))
        child.start()
        child.join()
        client.upsert("again", [2, 0], key=key)
        assert ids(client.query([0, 0], key=key)) == ["parent", "child", "again"]


def test_concurrent_tasks_share_round_trips_and_get_their_own_answers(engine: live.Engine, key: str) -> None:
    async def scenario(relay: live.Relay) -> None:
        async with AsyncClient(relay.url, name=engine.name) as client:
            await asyncio.gather(*(client.upsert(n, [n, 0], key=key) for n in range(300)))
            cancelled = asyncio.create_task(client.query([0, 0], key=key))
            await asyncio.sleep(0)
            cancelled.cancel()
            before = relay.writes
            results = await asyncio.gather(*(client.query([n, 0], k=1, key=key) for n in range(300)))
            assert [ids(each) for each in results] == [[str(n)] for n in range(300)]
            assert relay.writes - before < 100

    with closing(live.Relay(engine.redis_url)) as relay:
        asyncio.run(scenario(relay))


def test_pooled_lookups_each_get_their_own_outcome(engine: live.Engine, key: str) -> None:
    vectors = [np.zeros(2), np.array([np.nan, 0]), np.array([9.0, 0]), np.zeros(3), [9, 0], [0], [0, 0]] * 12

    async def scenario() -> list[Any]:
        async with AsyncClient(engine.redis_url, name=engine.name) as client:
            await client.upsert_many(["a", "b"], [[0, 0], [9, 0]], key=key)
            return await asyncio.gather(*(client.query(each, k=1, key=key) for each in vectors), return_exceptions=True)

    outcomes = [None if isinstance(each, RejectedEvent) else ids(each)[0] for each in asyncio.run(scenario())]
    assert outcomes == ["a", None, "b", None, "b", None, "a"] * 12


def test_an_async_client_outlives_an_event_loop(engine: live.Engine, key: str) -> None:
    client = AsyncClient(engine.redis_url, name=engine.name)
    asyncio.run(client.upsert("a", [0, 0], key=key))
    assert ids(asyncio.run(client.query([0, 0], key=key))) == ["a"]
    asyncio.run(client.close())


def test_a_client_leaves_nothing_in_redis(kind: Any, engine: live.Engine, key: str) -> None:
    with redis.Redis.from_url(engine.redis_url) as server:
        before = set(server.keys(f"*{engine.name}}}:reply:*") + server.keys(f"*{engine.name}}}:sent:*"))
        with closing(kind(engine.redis_url, name=engine.name)) as client:
            client.upsert("a", [0, 0], key=key, text="x" * 600_000)
            for _ in range(6):
                client.query([0, 0], key=key, include=["text"])
            (mailbox,) = set(server.keys(f"*{engine.name}}}:reply:*")) - before
            assert server.xlen(mailbox) <= 3
        assert set(server.keys(f"*{engine.name}}}:reply:*") + server.keys(f"*{engine.name}}}:sent:*")) <= before


def test_with_no_engine_the_error_says_so_and_nothing_is_sent(kind: Any, redis_url: str, name: str) -> None:
    with closing(kind(redis_url, name=name, timeout=0.1)) as client, pytest.raises(NoEngine, match="nearflow run"):
        client.upsert("a", [1])
    assert not redis.Redis.from_url(redis_url).exists(f"nearflow:{{{name}}}:events")


def test_a_silent_engine_is_a_timeout(kind: Any, redis_url: str, name: str) -> None:
    redis.Redis.from_url(redis_url).set(f"nearflow:{{{name}}}:engine", "{}", ex=60)
    with closing(kind(redis_url, name=name, timeout=0.1)) as client, pytest.raises(Timeout, match=r"0\.1 s"):
        client.query([1])


def test_a_write_that_redis_refuses_raises(kind: Any, redis_url: str, name: str) -> None:
    redis.Redis.from_url(redis_url).mset({f"nearflow:{{{name}}}:{key}": "{}" for key in ("engine", "events")})
    with closing(kind(redis_url, name=name)) as client, pytest.raises(NearflowError, match="WRONGTYPE"):
        client.upsert("a", [1])


def test_a_closed_client_says_so(redis_url: str) -> None:
    with Client(redis_url) as client:
        pass
    with pytest.raises(NearflowError, match="closed"):
        client.query([1])


def test_sparse_vectors_own_field_names_and_waiting_events(redis_url: str, name: str) -> None:
    async def pooled() -> list[Any]:
        async with AsyncClient(redis_url, name=name) as other:
            lookups = other.query({"1": 3}, time=9), other.query({"1": 3}, include=["sku"])
            return await asyncio.gather(*lookups, return_exceptions=True)

    options = ["--vectors", "sparse", "--id-field", "sku", "--vector-field", "tags", "--max-delay", "1h"]
    with live.engine(redis_url, name, *options), Client(redis_url, name=name, timeout=live.PATIENCE) as client:
        client.upsert_many(["a", "b"], scipy.sparse.csr_array([[0, 3], [4, 0]]), times=[1, 2], sku=["x", "y"])
        with pytest.raises(Deferred):
            client.observe("c", {"drama"}, time=9)
        client.tick(5)
        waiting, answered = asyncio.run(pooled())
        assert isinstance(waiting, Deferred)
        found = answered.neighbors
    assert [(each.id, each.distance, each.attrs) for each in found] == [("a", 0, {"sku": "x"}), ("b", 5, {"sku": "y"})]


def test_with_no_url_it_finds_the_embedded_server(tmp_path: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    run = subprocess.Popen(
        [live.NEARFLOW, "run", "--vectors", "bits", "--metric", "hamming"], stderr=subprocess.DEVNULL
    )
    try:
        with Client(timeout=live.PATIENCE) as client:
            live.until(lambda: client._connection.engine_alive() or run.poll() is not None)
            client.upsert("a", np.packbits([1] * 16))
            client.upsert("b", "00ff")
            assert [each.distance for each in client.query(b"\x00\xfe").neighbors] == [1, 9]
    finally:
        run.terminate()
        run.wait()


def test_importing_a_client_loads_neither_numba_nor_bytewax() -> None:
    program = "import sys; from nearflow import Client; print({'numba', 'bytewax', 'starlette'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_help_shows_each_calls_own_parameters(redis_url: str) -> None:
    with Client(redis_url) as client:
        assert list(inspect.signature(client.upsert).parameters)[:2] == ["id", "vector"]
    assert inspect.iscoroutinefunction(AsyncClient.upsert)
