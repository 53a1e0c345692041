import math
from contextlib import closing

import pytest

from nearflow.chunks import Chunk, Part, Request
from nearflow.store.disk_hash import DiskHash
from nearflow.stream import snapshot
from tests.stream.driver import Driver, ids, records


def line(*attributes, **options):
    """Items "0", "1", ... at that distance from the origin, spread over three workers."""
    driver = Driver(3, **options)
    driver.send(*({"op": "upsert", "id": n, "vector": [n], "attrs": each} for n, each in enumerate(attributes)))
    return lambda **query: driver.send({"op": "query", "vector": [0], **query})[0]


def test_groups_compare_as_json_and_an_item_without_the_attribute_stands_alone():
    values = [1, 1.0, True, "1", None, None, [1], [1.0], {"a": 1}, {"a": 1}, 2**53, 2**53 + 1]
    ask = line(*({"g": value} for value in values))
    assert ids(ask(group_by="g", k=20)) == ["0", "2", "3", "4", "5", "6", "8", "10", "11"]
    assert ids(ask(group_by="g", k=2)) == ["0", "2"]


def test_diversity_trades_nearness_for_spread():
    ask = line(*[{}] * 30)
    assert ids(ask(k=3, diversity=0)) == ["0", "1", "2"]
    assert ids(ask(k=3, diversity=1)) == ["0", "14", "7"]


def test_vote_and_average_read_the_neighbours_that_have_the_attribute():
    ask = line({"a": "x"}, {"a": True}, {"a": 1}, {}, {"a": 4}, {"a": 1.0})
    assert ask(k=5, vote="a").vote == "x"
    result = ask(k=6, vote="a", average="a")
    assert (result.vote, result.average) == (1, 2.0)
    assert ask(vote="b", average="b").to_dict().items() >= {"vote": None, "average": None}.items()


def test_an_average_of_huge_numbers_does_not_overflow():
    assert line({"a": 8e307}, {"a": 8e307}, {"a": 8e307})(average="a").average == 8e307


def test_a_radius_with_no_k_says_when_there_were_more():
    ask = line(*[{}] * 10_001)
    full, cut = ask(radius=9_999), ask(radius=10_000)
    assert (len(full.neighbors), full.truncated, len(cut.neighbors), cut.truncated) == (10_000, False, 10_000, True)


@pytest.mark.parametrize(
    ("kind", "vectors"),
    [
        ("dense", [[2, 0], [0, 2], [0, 1], [2, 1]]),
        ("sparse", [{"x": 2}, {"y": 2}, {"y": 1}, {"x": 2, "y": 1}]),
    ],
)
def test_like_and_unlike_search_from_twice_one_mean_less_the_other(kind, vectors):
    driver = Driver(3, vectors=kind)
    driver.send(*({"op": "upsert", "id": id, "vector": v} for id, v in zip("abcd", vectors, strict=True)))
    both, plain = driver.send({"op": "query", "like": ["a", "b"], "unlike": ["c"]}, {"op": "query", "like": ["a"]})
    assert [(each.id, each.distance) for each in both.neighbors] == [("d", 0)]
    assert [each.distance for each in plain.neighbors] == [1, math.sqrt(5), math.sqrt(8)]


def test_a_mean_that_the_metric_refuses_is_rejected_and_the_stream_goes_on():
    driver = Driver(metric="cosine")
    driver.send({"id": "a", "vector": [1, 0]}, {"id": "b", "vector": [-1, 0]})
    rejected, result = driver.send({"op": "query", "like": ["a", "b"]}, {"op": "query", "like": ["a"]})
    assert "zero" in rejected.error and '"like"' in rejected.event and ids(result) == ["b"]


def test_a_strict_run_commits_nothing_after_a_refused_mean():
    driver = Driver(metric="cosine", strict=True)
    driver.send({"id": "a", "vector": [1, 0]}, {"id": "b", "vector": [-1, 0]})
    (rejected,) = driver.send({"op": "query", "like": ["a", "b"]}, {"id": "c", "vector": [0, 1]})
    assert "zero" in rejected.error and "zero" in driver.last.failure and len(driver.items) == 2
    driver.restart()
    assert [result.id for result in driver.end()] == ["c"]


def test_an_id_counts_in_the_mean_as_often_as_it_is_named():
    ask = line(*[{}] * 9)
    assert ids(ask(vector=None, like=[0, 0, 0, 8], k=1)) == ["2"]


def test_each_request_gets_its_own_outputs_whatever_is_emitted():
    driver = Driver(emit="alerts", max_delay=5)
    query = {"op": "query", "vector": [0]}
    parts = [
        Part(records([query])),
        Part(records([query, {}]), request=Request("m", "1")),
        Part(records([{"vector": [0], "time": 9}]), request=Request("m", "2")),
    ]
    assert driver.chunk(Chunk(parts)) == []
    told = [(request.id, [out.seq for out in reply.outputs], reply.waiting) for request, reply in driver.last.replies]
    assert told == [("1", [1, 2], 0), ("2", [], 1)]


def test_a_request_that_spans_commits_gets_one_reply_unless_that_would_be_too_large(monkeypatch):
    monkeypatch.setattr("nearflow.stream.sequencer._ANSWER_BYTES", 1000)
    monkeypatch.setattr("nearflow.limits.REPLY_NEIGHBORS", 100)
    driver, replies = Driver(), []
    for count in (20, 21):
        outputs = driver.send(*[{"vector": [0]}] * count, request=Request("m", "1"))
        ((_, reply),) = driver.last.replies
        replies.append(reply.outputs == outputs or reply.outputs[0].error)
    assert replies[0] is True and "limit of 100" in replies[1]


@pytest.mark.parametrize(
    ("options", "vectors"),
    [
        ({}, [[0.1, 2], [3, 4], [3, 4]]),
        ({"vectors": "sparse"}, [{"é": 0.1, "7": 1}, [7], [7, 7]]),
        ({"vectors": "bits", "metric": "hamming"}, ["0f1", "ff1", "FF1"]),
    ],
)
def test_an_export_loads_back_as_the_same_collection(options, vectors):
    first, second = Driver(**options), Driver(1, **options)
    first.send(
        *({"id": n, "key": "k", "vector": v, "time": 9 - n, "ttl": 5.5, "n": n} for n, v in enumerate(vectors)),
        {"op": "watch", "id": "near", "key": "k", "vector": vectors[0], "radius": 99, "where": {"n": 5}, "cooldown": 1},
        {"op": "watch", "id": "top", "key": "k", "vector": vectors[0], "k": 2},
    )
    second.send(*exported(first), reference=True)
    probes = [{"id": "p", "key": "k", "vector": vectors[1], "time": t, "include": ["n"], "n": 5} for t in (9, 9.5, 14)]
    outputs = [[each.to_dict() | {"seq": 0} for each in driver.send(*probes)] for driver in (first, second)]
    assert outputs[0] == outputs[1] and {each["type"] for each in outputs[0]} == {"result", "alert", "update"}


def test_an_event_without_an_id_does_not_replace_a_loaded_item_that_bears_its_seq():
    first, second = Driver(window=1), Driver()
    first.send({"vector": [0]}, {"vector": [1]})
    second.send(*exported(first), reference=True)
    (result,) = second.send({"vector": [5]})
    assert (result.id, ids(result), len(second.items)) == ("#1.1", ["#1"], 2)


def exported(driver):
    with closing(DiskHash()) as items, closing(DiskHash()) as state:
        for piece in driver.snapshots():
            items.fill(piece.items)
            state.fill(piece.state)
        return list(snapshot.events(items, state, driver.options))
