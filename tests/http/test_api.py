"""The HTTP API of a real engine."""

import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from nearflow import NearflowError, UsageError
from nearflow.http import address, events
from nearflow.http.server import serving
from nearflow.options import Options
from nearflow.store.connection import connect
from tests.client import live

JSON = {"content-type": "application/json"}
LOOKUP = {"op": "query", "vector": [0, 0]}


def client_of(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=live.PATIENCE, trust_env=False)


@pytest.fixture(scope="module")
def engine(redis_url: str) -> Iterator[live.Engine]:
    with live.engine(redis_url, f"http-{uuid.uuid4().hex}", "--dim", 2, "--http", "127.0.0.1:0") as running:
        with client_of(running.url) as http:
            live.until(lambda: http.post("/events", json=LOOKUP).status_code == 200)
        yield running


@pytest.fixture
def http(engine: live.Engine) -> Iterator[httpx.Client]:
    with client_of(engine.url) as made:
        yield made


def seq(http: httpx.Client) -> int:
    return http.post("/events", json=LOOKUP).json()[0]["seq"]


def test_it_answers_with_the_outputs_of_the_events(http: httpx.Client, name: str) -> None:
    assert http.post("/events", json={"op": "upsert", "id": "a", "vector": [3, 4], "key": name}).json() == []
    assert http.post("/events", json=[]).json() == []
    result, rejected = http.post("/events", json=[LOOKUP | {"key": name}, {"op": "query", "vector": [1]}]).json()
    assert result["neighbors"] == [{"id": "a", "distance": 5}]
    assert (rejected["type"], rejected["seq"]) == ("rejected", result["seq"] + 1)


def test_a_long_array_is_answered_whole_and_in_order(http: httpx.Client, name: str) -> None:
    writes = [{"op": "upsert", "id": n, "vector": [n, 0], "key": name} for n in range(1500)]
    lookups = [{"op": "query", "vector": [n, 0], "k": 1, "key": name} for n in range(1500)]
    answer = http.post("/events", json=writes + lookups).json()
    assert [each["neighbors"][0]["id"] for each in answer] == [str(n) for n in range(1500)]


def test_concurrent_requests_get_their_own_answers(http: httpx.Client) -> None:
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: http.post("/events", json=LOOKUP | {"id": n}).json(), range(100))
        assert [answer[0]["id"] for answer in answers] == [str(n) for n in range(100)]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b'{"vector":[1,2]}', JSON, 400),
        (b'[{"op":"upsert","vector":[1,2]},{"op":null}]', JSON, 400),
        (b'{"op":"query"', JSON, 400),
        (b'{"op":"\xff"}', JSON, 400),
        (b"", JSON, 400),
        (b'{"op":"query","where":' + b"[" * 200_000, JSON, 400),
        (b"[" + b'{"op":"tick"},' * events.REQUEST_EVENTS + b'{"op":"tick"}]', JSON, 413),
        (b" " * (events.BODY_BYTES + 1), JSON, 413),
        ([b" " * 2**20] * 17, JSON, 413),
        (b'{"op":"delete","id":"a"}', {"content-type": "text/plain; application/json"}, 415),
        (b'{"op":"delete","id":"a"}', {}, 415),
        (b'{"op":"delete","id":"a"}', JSON | {"origin": "http://shop.example"}, 403),
        (b'{"op":"delete","id":"a"}', JSON | {"origin": "null"}, 403),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "",
)
def test_a_refused_request_enqueues_nothing(http: httpx.Client, body: bytes | list, headers: dict, status: int) -> None:
    before = seq(http)
    answer = http.post("/events", content=body, headers=headers)
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert seq(http) == before + 1


@pytest.mark.parametrize("path", ["/", "/status", "/metrics", "/dashboard.json", "/openapi.json"])
def test_another_sites_page_can_read_nothing(http: httpx.Client, path: str) -> None:
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80", ""):
        assert http.get(path, headers={"host": host}).status_code == 403
    for host in ("localhost:1", "[::1]:1"):
        answer = http.get(path, headers={"host": host})
        assert (answer.status_code, "access-control-allow-origin" in answer.headers) == (200, False)


def test_status_and_metrics_follow_the_engine(http: httpx.Client, name: str) -> None:
    def figures() -> tuple[float, ...]:
        items = http.get("/status").json()["items"]
        families = text_string_to_metric_families(http.get("/metrics").text)
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return (
            items,
            values["nearflow_items"],
            values["nearflow_events_total"],
            values["nearflow_rejected_events_total"],
        )

    before = figures()
    http.post("/events", json=[{"op": "upsert", "vector": vector, "key": name} for vector in ([0, 0], [1, 1], [])])
    live.until(lambda: [now - then for now, then in zip(figures(), before, strict=True)] == [2, 2, 3, 1], 10)
    assert http.get("/healthz").json() == {"status": "ok"}


def test_schemathesis_finds_no_fault(engine: live.Engine, tmp_path: Path) -> None:
    # An event that breaks the schema gives a rejected output under status 200, as the description says.
    options = ["--checks", "all", "--exclude-checks", "negative_data_rejection", "--max-examples", "30", "--seed", "0"]
    program = Path(sys.executable).with_name("schemathesis")
    command = [program, "run", f"{engine.url}/openapi.json", *options, "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    assert done.returncode == 0, done.stdout[-5000:]
    assert engine.process.poll() is None


def test_with_a_token_every_route_but_health_needs_it(
    redis_url: str, name: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("NEARFLOW_TOKEN", "sesame")
    options = Options.of(redis=redis_url, name=name, http="127.0.0.1:0")
    with (
        connect(options) as store,
        serving(store, options, takes_events=False) as server,
        client_of(server.url) as http,
    ):
        for headers in ({}, {"authorization": "Bearer sesam"}, {"authorization": "Basic sesame"}):
            paths = ["/", "/status", "/metrics", "/openapi.json", "/dashboard.json", "/healthz/", "/healthz"]
            assert [http.get(path, headers=headers).status_code for path in paths] == [401] * 6 + [200]
            assert http.post("/events", json=LOOKUP, headers=headers).status_code == 401
        granted = {"authorization": "bearer sesame", "host": "search.example"}
        assert http.get("/metrics", headers=granted).status_code == 200
        assert http.post("/events", json=LOOKUP, headers=granted).status_code == 409


def test_overload_answers_503_and_enqueues_nothing(redis_url: str, name: str) -> None:
    stream = f"nearflow:{{{name}}}:events"
    options = Options.of(redis=redis_url, name=name, http="127.0.0.1:0")
    with redis.Redis.from_url(redis_url) as server, server.pipeline() as pipe:
        for _ in range(events.BACKLOG.entries + 1):
            pipe.xadd(stream, {"op": "tick"})
        pipe.execute()
        with connect(options) as store, serving(store, options) as served, client_of(served.url) as http:
            answer = http.post("/events", json=LOOKUP)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
        assert server.xlen(stream) == events.BACKLOG.entries + 1


def test_open_requests_are_bounded_and_are_told_when_the_engine_stops(redis_url: str, name: str) -> None:
    options = Options.of(redis=redis_url, name=name, http="127.0.0.1:0")
    with connect(options) as store, ThreadPoolExecutor() as pool:
        with serving(store, options) as served:
            http = client_of(served.url)
            held = [pool.submit(http.post, "/events", json=[LOOKUP] * events.REQUEST_EVENTS) for _ in range(2)]
            live.until(lambda: store.client.xlen(store.keys.events) == 4, 20)
            assert http.post("/events", json=LOOKUP).status_code == 503
        assert [each.result().status_code for each in held] == [504, 504]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0.0.0.0:80", "token"), ("[::]:80", "token"), ("localhost", "HOST:PORT"), (":70000", "HOST:PORT")],
)
def test_an_unsafe_or_malformed_address_is_refused(text: str, cause: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("NEARFLOW_TOKEN", " ")
    with pytest.raises(UsageError, match=cause):
        address.checked(text)


def test_a_bare_port_is_loopback_and_a_busy_one_is_named() -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        checked = address.checked(str(taken.getsockname()[1]))
        assert checked.ip.is_loopback
        with pytest.raises(NearflowError, match="already in use"):
            checked.listen()
