"""Each limit, through each way in: an event at it is taken, one past it is rejected, and the stream goes on."""

import csv
import gzip
import json
import tracemalloc
import uuid
from contextlib import closing

import httpx
import numpy as np
import pytest
import redis
from confluent_kafka import Producer

import nearflow
from nearflow import limits
from nearflow.client import RejectedEvent
from nearflow.connectors.kafka import KafkaSource
from nearflow.options import Options
from nearflow.prepared import with_metric
from nearflow.stream.core import Core
from tests.client import live
from tests.formats.reading import read

MIB = 2**20
LOOKUP = {"op": "query", "vector": [1]}


def nested(depth, name="$not"):
    return {"a": 1} if depth == 1 else {name: nested(depth - 1, name)}


# By the words that name the limit: an event of a given size, and the limit.
DENSE = {
    "65,536": (lambda size: LOOKUP | {"vector": [0.5] * size}, 65_536),
    "id is longer than the limit of 512": (lambda size: LOOKUP | {"id": "é" * 256 + "a" * (size - 512)}, 512),
    "key is longer than the limit of 512": (lambda size: LOOKUP | {"key": "a" * size}, 512),
    "limit of 10,000": (lambda size: LOOKUP | {"k": size}, 10_000),
    "limit is 100,000": (lambda size: LOOKUP | {"exclude": ["a"] * size}, 100_000),
    "limit of 32": (lambda size: LOOKUP | {"where": nested(size)}, 32),
}
OTHERS = {
    "sparse": ("limit is 100,000", lambda size: LOOKUP | {"vector": list(range(size))}, 100_000),
    "bits": ("65,536", lambda size: LOOKUP | {"vector": "f" * -(-size // 4)}, 65_536),
    "dense": ("limit of 32", lambda size: {"op": "observe", "vector": [1], "attrs": {"a": nested(size, "b")}}, 32),
}
EVENTS = [make(size) for make, limit in DENSE.values() for size in (limit, limit + 1)] + [LOOKUP]
CAUSES = [cause for words in DENSE for cause in (None, words)] + [None]
TOO_LONG = LOOKUP | {"vote": "a" * 16 * MIB}


def check(outputs, causes):
    errors = [output.get("error") for output in outputs]
    assert [
        cause if cause and cause in (error or "") else error for cause, error in zip(causes, errors, strict=True)
    ] == causes


def as_texts(event):
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in event.items()}


def save_csv(file, events):
    writer = csv.DictWriter(file, sorted({name for event in events for name in event}))
    writer.writeheader()
    writer.writerows(map(as_texts, events))


SAVERS = {
    "a.jsonl": lambda file, events: file.writelines(json.dumps(event) + "\n" for event in events),
    "a.json": lambda file, events: file.write(json.dumps(events)),
    "a.csv": save_csv,
}


def replayed(path, events, **options):
    with open(path, "w") as file:
        SAVERS[path.name](file, events)
    return [output.to_dict() for output in nearflow.replay(path, **options)]


@pytest.mark.parametrize("file", SAVERS)
def test_in_a_file(file, tmp_path):
    check(replayed(tmp_path / file, [*EVENTS, TOO_LONG, LOOKUP]), [*CAUSES, "limit of 16 MiB", None])
    for kind, (words, make, limit) in OTHERS.items():
        check(replayed(tmp_path / file, [make(limit + 1), make(limit)], vectors=kind, metric="cosine"), [words, None])


def test_on_standard_input_at_the_very_byte():
    lines = [json.dumps(LOOKUP).ljust(size) for size in (16 * MIB, 16 * MIB + 1)]
    deep = json.dumps(LOOKUP)[:-1] + ',"where":' + "[" * 100_000 + "]" * 100_000 + "}"
    done = live.command("replay", "-", input="\n".join([*lines, deep, *map(json.dumps, EVENTS)]))
    check(map(json.loads, done.stdout.splitlines()), [None, "limit of 16 MiB", "limit of 32", *CAUSES])


@pytest.mark.parametrize(
    ("file", "before", "filling", "after"),
    [
        ("a.jsonl.gz", b'{"id":"a"}\n{"id":"', b"a", b'"}\n{"id":"b"}'),
        ("a.json.gz", b'[{"id":"a"},\n{"id":"', b"a", b'"},{"id":"b"}]'),
        ("a.json.gz", b'[{"id":"a"},\n{"vector":[', b"1,", b'1]},{"id":"b"}]'),
        ("a.csv.gz", b'id,vector\na,[1]\nx,"[', b"1,", b'1]"\nb,[1]'),
    ],
)
def test_a_bomb_is_passed_over_in_bounded_memory(file, before, filling, after, tmp_path):
    block = gzip.compress(filling * (MIB // len(filling)))
    (tmp_path / file).write_bytes(gzip.compress(before) + block * 256 + gzip.compress(after))
    tracemalloc.start()
    try:
        first, (_, cause), last = read(tmp_path / file)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (first["id"], last["id"]) == ("a", "b")
    assert "limit of 16 MiB" in cause
    assert peak < 100 * MIB


def test_from_kafka(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", MIB)  # The mock cluster keeps only 5 MB.
    events, core, outputs = [LOOKUP | {"vote": "a" * MIB}, *EVENTS], Core(with_metric(Options())), []
    with closing(Producer({"test.mock.num.brokers": 1, "log_level": 0, "message.max.bytes": 2 * MIB})) as producer:
        (broker,) = producer.list_topics("events", timeout=10).brokers.values()
        for event in events:
            producer.produce("events", json.dumps(event), partition=0)
        with closing(KafkaSource(f"kafka://{broker.host}:{broker.port}/events", Options())) as source:
            while len(outputs) < len(events):
                if (chunk := source.read(100, 0.1)) is not None:
                    outputs += core.process(chunk).outputs
    check([output.to_dict() for output in outputs], ["message is longer than the limit of 1 MiB", *CAUSES])


@pytest.fixture(scope="module")
def engine(redis_url):
    with live.engine(redis_url, f"limits-{uuid.uuid4().hex}", "--http", "127.0.0.1:0") as running:
        yield running


@pytest.fixture
def client(engine):
    with nearflow.Client(engine.redis_url, name=engine.name, timeout=live.PATIENCE) as made:
        yield made


def test_from_the_client(client):
    outputs = client.send([*EVENTS, TOO_LONG, LOOKUP])
    check([output.to_dict() for output in outputs], [*CAUSES, "limit of 16 MiB", None])


def test_from_the_clients_arrays_and_columns(client):
    for size, words in [(65_537, "65,536"), (5 * MIB, "limit of 16 MiB")]:
        with pytest.raises(RejectedEvent, match=words):
            client.query(np.ones(size, np.float32))
    # The others are rejected too, for a wrong ttl, so that the collection's size stays unknown.
    with pytest.raises(RejectedEvent) as raised:
        client.upsert_many(range(40), np.ones((40, 1)), ttl="x", text=["a"] * 20 + ["a" * 16 * MIB] + ["a"] * 19)
    check([each.to_dict() for each in raised.value.rejections], ["ttl"] * 20 + ["limit of 16 MiB"] + ["ttl"] * 19)


def test_from_the_redis_stream(engine, client):
    entries = [*map(as_texts, [*EVENTS, TOO_LONG]), as_texts(LOOKUP) | {"where": "[" * 100_000 + "]" * 100_000}]
    with redis.Redis.from_url(engine.redis_url) as server:
        for entry in entries:
            server.xadd(f"nearflow:{{{engine.name}}}:events", entry | {"nearflow:request": "limits 1"})
        client.query([1])
        replies = [list(fields.values())[-1] for _, fields in server.xrange(f"nearflow:{{{engine.name}}}:reply:limits")]
    check([json.loads(reply)["outputs"][0] for reply in replies], [*CAUSES, "limit of 16 MiB", "limit of 32"])


def test_over_http(engine):
    with httpx.Client(base_url=engine.url, timeout=live.PATIENCE, trust_env=False) as http:
        live.until(lambda: http.post("/events", json=LOOKUP).is_success)
        check([http.post("/events", json=TOO_LONG).json()], ["limit of 16 MiB"])
        check(http.post("/events", json=EVENTS).json(), CAUSES)
