import json
import random
from datetime import UTC, datetime

import numpy as np
import pytest

from nearflow import outputs
from nearflow.chunks import Chunk, Part, Unreadable
from nearflow.outputs import Rejected
from tests.stream.driver import Driver, ids

V = {"vector": [1, 2]}


def nested(depth, wrap=lambda inner: [inner], inner=1):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


BAD = [
    (b"{oops", "not valid JSON"),
    (b"[1, 2]", "must be a JSON object"),
    (b'{"vector": [1, NaN]}', "not valid JSON"),
    (b'{"vector": [1, 1e999]}', "too large"),
    (b'{"id": "\xff", "vector": [1, 2]}', "UTF-8"),
    (b'{"vector": [1, 2], "a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "limit of 32"),
    (b'{"vector": [1, 2], "a": "' + b"x" * 2**24 + b'"}', "16 MiB"),
    ({"vector": [1, 2, 3]}, "vector has 3 values; this collection has 2"),
    ({"vector": [[1], [2]]}, "not a number"),
    ({"vector": [1, "2"]}, "not a number"),
    ({"vector": [1, 1e39]}, "too large for float32"),
    ({"vector": [1, 10**400]}, "too large"),
    ({"vector": []}, "empty"),
    ({"vector": "1, 2"}, "list of numbers"),
    ({"vector": {"a": 1}}, "--vectors sparse"),
    ({"vector": [0] * 65_537}, "limit is 65,536"),
    ({"id": "a"}, "needs a vector"),
    ({"id": 1.5, **V}, "text or an integer"),
    ({"id": True, **V}, "text or an integer"),
    ({"id": "", **V}, "empty"),
    ({"id": "é" * 257, **V}, "512 bytes"),
    ({"key": ["a"], **V}, "key must be"),
    ({"op": ["query"], **V}, "unknown op"),
    ({"op": "query", "radious": 1, **V}, "did you mean 'radius'"),
    ({"op": "query", "attrs": {}, **V}, "no field 'attrs'"),
    ({"op": "query", "like": ["a"], **V}, "not both"),
    ({"op": "query", "like": []}, "at least one"),
    ({"op": "query", "like": ["nobody"]}, "'nobody'"),
    ({"op": "query", "unlike": ["a"], **V}, "needs like"),
    ({"op": "delete", "id": "a", **V}, "takes no vector"),
    ({"op": "tick"}, "needs a time"),
    ({"op": "watch", "id": "w", **V}, "either radius or k"),
    ({"op": "watch", "id": "w", "k": 1, "radius": 1, **V}, "either radius or k"),
    ({"op": "watch", "k": 1, **V}, "needs an id"),
    ({"k": 10_001, **V}, "10,000"),
    ({"k": True, **V}, "whole number"),
    ({"radius": "near", **V}, "finite number"),
    ({"diversity": 2, **V}, "from 0 to 1"),
    ({"exclude": "a", **V}, "must be a list"),
    ({"exclude": [0] * 100_001, **V}, "limit is 100,000"),
    ({"include": [1], **V}, "name an attribute"),
    ({"where": {"a": {"$like": 1}}, **V}, "'$like'"),
    ({"where": {"a": [1]}, **V}, "$in"),
    ({"where": nested(32, lambda inner: {"$not": inner}, {"a": 1}), **V}, "limit of 32"),
    ({"a": nested(33), **V}, "limit of 32"),
    ({"attrs": 3, **V}, "attrs must be an object"),
    ({"ttl": "1h", **V}, "needs a time"),
    ({"ttl": "soon", "time": 1, **V}, "duration"),
    ({"ttl": "9" * 10**6, "time": 1, **V}, "duration"),
    ({"where": {f"a{n}": 1 for n in range(257)}, **V}, "limit of 256"),
    ({"time": "yesterday", **V}, "ISO 8601"),
    ({"time": 1_700_000_000_000, **V}, "--time-unit"),
]


@pytest.mark.parametrize(("event", "cause"), BAD, ids=[f"{n}-{cause}" for n, (_, cause) in enumerate(BAD)])
def test_a_bad_event_is_rejected_with_its_cause_and_changes_nothing(event, cause):
    rejected, result = Driver().send({"op": "upsert", "id": "a", **V}, event, {"op": "query", **V})
    assert isinstance(rejected, Rejected) and rejected.seq == 1 and cause in rejected.error
    text = event if isinstance(event, bytes) else json.dumps(event).encode()
    assert rejected.event == text[: 2**16].decode(errors="replace")
    assert (result.seq, ids(result)) == (2, ["a"])


def test_events_at_each_limit_are_accepted():
    wide = {"vector": [0] * 65_536}
    events = [{"id": "é" * 256, "a": nested(32), **wide}, {"k": 10_000, "exclude": [0] * 100_000, **wide}]
    assert [ids(result) for result in Driver().send(*events)] == [[], ["é" * 256]]


def test_a_rejection_repeats_the_id_key_and_time():
    (rejected,) = Driver().send({"id": 7, "key": 8, "time": "2024-01-01", "vector": []})
    assert (rejected.id, rejected.key, rejected.time) == ("7", "8", "2024-01-01")


def test_a_rejected_first_write_does_not_set_the_size():
    found = Driver().send({"vector": [1e39, 0, 0]}, {"op": "query", "vector": [1]}, V, V)
    assert [each.type for each in found] == ["rejected", "result", "result", "result"] and ids(found[3]) == ["#2"]


def test_null_is_missing_and_booleans_and_huge_integers_are_numbers():
    found = Driver(dtype="float64").send(
        {"id": None, "vector": [True, False], "k": None}, {"vector": [1, 2**70], "time": None}
    )
    assert (found[1].neighbors[0].id, found[1].neighbors[0].distance) == ("#0", 2.0**70)


def test_own_field_names_win_and_free_the_standard_ones():
    driver = Driver(id_field="sku", vector_field="e")
    driver.send({"sku": "a", "id": "kept", "e": [0]}, {"id": "b", "vector": [1]})
    (result,) = driver.send({"op": "query", "e": [0], "include": ["id"]})
    assert [(each.id, each.attrs) for each in result.neighbors] == [("a", {"id": "kept"}), ("b", {})]


def test_only_the_named_attributes_are_kept():
    _, result = Driver(attrs="a").send({"a": 1, "b": 2, **V}, {"include": ["a", "b"], **V})
    assert result.neighbors[0].attrs == {"a": 1}


def test_python_values_give_what_their_json_would():
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    python = [
        {"id": np.int64(1), "vector": np.array([0.5, 2]), "time": moment, "tags": ("a", np.float32(1.5))},
        {"id": "q", "vector": (np.float32(1), 2), "include": ("tags",), "k": np.int32(1)},
    ]
    text = [
        {"id": 1, "vector": [0.5, 2], "time": "2024-01-01T00:00:00Z", "tags": ["a", 1.5]},
        {"id": "q", "vector": [1, 2], "include": ["tags"], "k": 1},
    ]
    assert Driver().chunk(Chunk([Part(python)])) == Driver().send(*text)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"vector": [1.0, float("nan")]}, "NaN"),
        ({"vector": np.array([1, np.inf])}, "infinity"),
        ({"vector": np.ones((1, 2))}, "not a number"),
        ({"id": "\ud800", **V}, "UTF-8"),
        ({"thing": object(), **V}, "no JSON form"),
        ({"radius": float("nan"), **V}, "finite"),
    ],
)
def test_a_bad_python_value_is_rejected(event, cause):
    (rejected,) = Driver().chunk(Chunk([Part([event])]))
    assert cause in rejected.error and outputs.decode(outputs.encode(rejected)) == rejected


def test_rows_of_a_table_are_rejected_by_line():
    parts = [
        Part(vectors=np.array([[1, 2], [np.nan, 0]]), columns={"id": ["a", "b"]}, lines=[2, 3]),
        Part([Unreadable("too few cells", "c,1")], lines=[4]),
    ]
    _, second, third = Driver().chunk(Chunk(parts))
    assert (second.id, second.error[:8], third.error, third.event) == ("b", "line 3: ", "line 4: too few cells", "c,1")


@pytest.mark.parametrize("kind", ["dense", "sparse", "bits"])
def test_mangled_events_never_stop_the_stream(kind):
    rng = random.Random(kind)
    vector = {"dense": [1, 2.5], "sparse": {"a": 1}, "bits": "0f"}[kind]
    odd = [
        None,
        True,
        -1,
        0,
        2,
        0.5,
        1e308,
        10**30,
        "",
        "a",
        "1s",
        [],
        ["a"],
        [[]],
        [None],
        {},
        {"a": {}},
        {"$or": 1},
        {"a": 2**70},
    ]
    names = "op id key time vector k radius exclude where like unlike group_by diversity include vote average ttl"
    names = [*names.split(), "cooldown", "attrs", "a"]
    events = []
    for _ in range(4000):
        event = {"op": rng.choice(["observe", "query", "watch", "upsert"]), "id": "a", "vector": vector, "k": 2}
        line = bytearray(json.dumps(event | {rng.choice(names): rng.choice(odd) for _ in range(2)}).encode())
        if rng.random() < 0.2:
            line[rng.randrange(len(line))] = rng.randrange(256)
        events.append(bytes(line))
    driver = Driver(vectors=kind, metric="cosine", max_delay=1)
    found = driver.send(*events) + driver.end()
    assert {each.type for each in found} >= {"result", "rejected", "update"}
    assert list(map(outputs.decode, outputs.encode_lines(found).splitlines())) == found
