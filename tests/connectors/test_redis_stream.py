"""The Redis stream as a source, on a real server."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pytest
import redis

from nearflow.chunks import CHUNK_BYTES, Chunk, Part, Request, Unreadable
from nearflow.client.letters import STANDARD_NAMES
from nearflow.connectors.redis_stream import RedisStreamSource
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.store import backlog, inbox
from nearflow.store.connection import Connection, connect
from nearflow.store.keys import cursor_field


@pytest.fixture
def store(redis_url: str, name: str) -> Iterator[Connection]:
    with connect(Options.of(redis=redis_url, name=name)) as connection:
        yield connection


def add(store: Connection, *fields: object) -> bytes:
    return store.client.execute_command("XADD", store.keys.events, "*", *fields)


def read(store: Connection, limit: int = 1000, cursor: bytes | None = None, **options: object) -> Chunk:
    with closing(RedisStreamSource(store, Options.of(**options), cursor=cursor)) as source:
        return source.read(limit, 5)


def events(chunk: Chunk) -> list[dict]:
    return [json.loads(record) for part in chunk.parts for record in part.records]


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("id", "007", "007"),
        ("id", "1.50", "1.50"),
        ("key", "true", "true"),
        ("group_by", "2020", "2020"),
        ("k", "3", 3),
        ("year", "1999", 1999),
        ("year", '"1999"', "1999"),
        ("zip", "007", "007"),
        ("genre", "drama", "drama"),
        ("title", "[Untitled]", "[Untitled]"),
        ("title", '1,"op":"delete"', '1,"op":"delete"'),
        ("title", "", ""),
        ("stock", "true", True),
        ("ttl", "90s", "90s"),
        ("where", '{"a": [1]}', {"a": [1]}),
        ("vector", " [1, 2]", [1, 2]),
        ("vector", "1234", "1234"),
        ("vector", "1e10", "1e10"),
    ],
)
def test_a_plain_value_is_json_or_text(store: Connection, field: str, text: str, value: object) -> None:
    add(store, field, text)
    assert events(read(store)) == [{field: value}]


def test_the_users_own_id_field_is_text(store: Connection) -> None:
    add(store, "sku", "12", "id", "12")
    assert events(read(store, id_field="sku")) == [{"sku": "12", "id": 12}]


def test_neighbouring_entries_share_a_part_and_keep_their_order(store: Connection) -> None:
    rows = np.arange(6, dtype="<f4").reshape(3, 2)
    ids = [add(store, "id", "a"), add(store, "id", "b")]
    ids += [add(store, "id", number, "f32", row.tobytes()) for number, row in enumerate(rows)]
    ids.append(add(store, "id", "c", "nearflow:request", "box 7"))
    chunk = read(store)
    assert [len(part) for part in chunk.parts] == [2, 3, 1]
    assert [event["id"] for event in events(chunk)] == ["a", "b", "0", "1", "2", "c"]
    np.testing.assert_array_equal(chunk.parts[1].vectors, rows)
    assert chunk.parts[2].request == Request("box", "7")
    assert [stamp for part in chunk.parts for stamp in part.stamps] == [int(i.split(b"-")[0]) * 1000 for i in ids]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (["f32", b"12345"], "5 bytes"),
        (["f32", b""], "0 bytes"),
        (["f32", b"1234", "vector", "[1]"], "both"),
        (["id", b"\xff"], "UTF-8"),
        ([b"\xff", "a"], "UTF-8"),
        (["attrs", "[" * 100_000], "nested"),
        (["title", "x" * (16 * 2**20)], "16 MiB"),
        ([inbox.EVENTS, "3", inbox.HEADER, "nonsense"], "own senders"),
        (inbox.pack(Part([b"{}"], np.ones((2, 2))), {}), "same number"),
        (inbox.pack(Part([]), {}), "same number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_entry_is_unreadable_and_the_stream_goes_on(store: Connection, fields: list, cause: str) -> None:
    add(store, *fields)
    add(store, "id", "next")
    with closing(RedisStreamSource(store, Options())) as source:
        records = []
        while len(records) < 2:
            records += [record for part in source.read(10, 5).parts for record in part.records]
    assert isinstance(records[0], Unreadable)
    assert cause in records[0].error
    assert len(records[0].text) <= 2**16
    assert json.loads(records[1]) == {"id": "next"}


def test_a_packet_arrives_as_it_was_sent(store: Connection) -> None:
    sent = Part(vectors=np.eye(2), columns={"id": ["a", np.int64(7)]}, op="upsert", origin="f.csv", lines=[2, 4])
    add(store, *inbox.pack(sent, STANDARD_NAMES))
    (part,) = read(store, limit=1).parts
    np.testing.assert_array_equal(part.vectors, np.eye(2))
    assert (part.columns, part.op, part.origin, part.lines) == ({"id": ["a", 7]}, "upsert", "f.csv", [2, 4])


def test_a_senders_field_names_become_the_engines(store: Connection) -> None:
    add(store, *inbox.pack(Part([{"id": "a", "sku": 5, "attrs": {"x": 1}}, b"{broken"]), STANDARD_NAMES))
    add(store, *inbox.pack(Part(vectors=np.eye(1), columns={"code": ["b"]}), {"id": "code"}))
    first, second = read(store, id_field="sku").parts
    assert json.loads(first.records[0]) == {"sku": "a", "attrs": {"sku": 5, "x": 1}}
    assert first.records[1] == b"{broken"
    assert json.loads(second.records[0]) == {"sku": "b"}


def test_a_repeated_send_adds_one_entry(store: Connection) -> None:
    packet = inbox.pack(Part([b"{}"]), {})
    for sender, number in [("a", 1), ("a", 1), ("a", 2), ("a", 1), ("b", 1)]:
        store.client.execute_command(*inbox.add_once(store.keys, packet, sender, number))
    assert store.client.xlen(store.keys.events) == 3
    assert store.client.ttl(inbox.sent_key(store.keys, "a")) > 0


def test_every_cursor_resumes_at_the_next_entry(store: Connection) -> None:
    for number in range(50):
        add(store, "n", number)
    cursor, seen = None, []
    while len(seen) < 50:
        chunk = read(store, 7, cursor)
        assert len(chunk) == min(7, 50 - len(seen))
        seen += [event["n"] for event in events(chunk)]
        cursor = chunk.cursors["stream"]
        store.client.xtrim(store.keys.events, maxlen=50 - len(seen), approximate=False)
    assert seen == list(range(50))


def test_a_chunk_is_bounded_in_bytes(store: Connection) -> None:
    for _ in range(12):
        add(store, "text", "x" * 2**20)
    assert 1 <= len(read(store)) <= CHUNK_BYTES // 2**20


@pytest.mark.parametrize(("left", "cause"), [(1, "lost 3 entries"), (0, "lost 4 entries"), (None, "was deleted")])
def test_it_refuses_to_skip_unread_input(store: Connection, left: int | None, cause: str) -> None:
    for number in range(5):
        add(store, "n", number)
    cursor = read(store, 1).cursors["stream"]
    if left is None:
        store.client.delete(store.keys.events)
    else:
        store.client.xtrim(store.keys.events, maxlen=left, approximate=False)
    with pytest.raises(NearflowError, match=cause):
        read(store, cursor=cursor)
    time.sleep(0.002)
    add(store, "n", 5)
    assert events(read(store, cursor=cursor, new_input=True))[-1] == {"n": 5}


def test_an_entry_ends_a_long_wait(store: Connection) -> None:
    with closing(RedisStreamSource(store, Options())) as source:
        assert source.read(10, 0) is None
        sender = threading.Timer(0.05, add, (store, "id", "a"))
        sender.start()
        assert events(source.read(10, 600)) == [{"id": "a"}]
        sender.join()


def test_a_cut_connection_loses_nothing(store: Connection) -> None:
    with closing(RedisStreamSource(store, Options())) as source:
        assert source.read(10, 0.05) is None
        (blocked,) = [each for each in store.client.client_list() if each["cmd"] == "xread" and "b" in each["flags"]]
        store.client.client_kill_filter(_id=blocked["id"])
        add(store, "id", "a")
        with pytest.raises(redis.ConnectionError):
            source.read(10, 5)
        assert events(source.read(10, 5)) == [{"id": "a"}]


def test_a_stream_of_lookups_goes_idle(store: Connection) -> None:
    with closing(RedisStreamSource(store, Options.of(max_delay="1s", idle="200ms"))) as source:
        add(store, "time", 1)
        assert source.read(10, 5).active == {"stream"}
        time.sleep(0.25)
        add(store, "op", "query")
        assert source.read(10, 5).active == frozenset()
        add(store, "time", 2)
        assert source.read(10, 5).active == {"stream"}


def test_the_backlog_is_what_is_not_yet_committed(store: Connection) -> None:
    assert backlog.read(store) == (0, 0)
    for number in range(1, 6):
        store.client.xadd(store.keys.events, {"n": number}, id=f"{number}-0")
    store.client.hset(store.keys.control, cursor_field("stream"), read(store, 2).cursors["stream"])
    assert backlog.read(store) == (3, pytest.approx(time.time(), abs=3600))
