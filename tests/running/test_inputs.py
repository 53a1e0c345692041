import json
from pathlib import Path

import numpy as np
import pytest

from nearflow.errors import NearflowError
from scripts.faults.servers import until
from tests.running.collection import observations, replayed, write

BAD = {"id": "bad", "vector": "no"}


def test_a_changed_input_is_refused_until_it_is_called_new(collection):
    first, second = observations(10), observations(12, 10)
    collection.run(write("in.jsonl", first), output="out.jsonl")
    with pytest.raises(NearflowError, match="--new-input"):
        collection.run(write("in.jsonl", second), output="out.jsonl")
    collection.run("in.jsonl", output="out.jsonl", new_input=True)
    collection.run("in.jsonl", output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(first + second)


def test_the_reference_is_loaded_once(collection):
    reference, events = write("reference.jsonl", observations(10)), observations(6, 10)
    collection.run(write("in.jsonl", events[:3]), reference=reference, output="out.jsonl")
    collection.run(write("in.jsonl", events[3:], "a"), reference=reference, output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(events, reference=reference)


@pytest.mark.parametrize("changed", [observations(10, 1), observations(11), observations(9)])
def test_a_changed_reference_is_refused(collection, changed):
    collection.run(write("in.jsonl", []), reference=write("reference.jsonl", observations(10)))
    with pytest.raises(NearflowError, match="reference that differs"):
        collection.run("in.jsonl", reference=write("reference.jsonl", changed))


def test_a_reference_cannot_follow_events(collection):
    collection.run(write("in.jsonl", observations(2)))
    with pytest.raises(NearflowError, match="must come first"):
        collection.run("in.jsonl", reference=write("reference.jsonl", observations(10)))


def test_a_half_loaded_reference_is_finished_without_being_named(collection):
    reference, events = write("reference.jsonl", [*observations(9), BAD, *observations(9, 9)]), observations(4, 20)
    with pytest.raises(NearflowError):
        collection.run(write("in.jsonl", events), reference=reference, strict=True, batch_size=4, output="out.jsonl")
    assert collection.status().events == 10
    collection.run("in.jsonl", output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(events, reference=reference)


@pytest.mark.parametrize("sizes", [(100, 100, 100, 100), (100, 2, 100, 3), (7, 5, 1, 100)])
def test_strict_stops_at_each_rejection_and_resumes_after_it(collection, sizes):
    events = [*observations(8), BAD, *observations(5, 8), BAD, BAD, *observations(4, 13)]
    write("in.jsonl", events)
    for size, taken in zip(sizes, (9, 15, 16), strict=False):
        with pytest.raises(NearflowError):
            collection.run("in.jsonl", output="out.jsonl", strict=True, batch_size=size)
        assert Path("out.jsonl").read_bytes() == replayed(events[:taken])
    collection.run("in.jsonl", output="out.jsonl", strict=True, batch_size=sizes[-1])
    assert Path("out.jsonl").read_bytes() == replayed(events)


def test_a_new_input_forgets_where_strict_stopped(collection):
    with pytest.raises(NearflowError):
        collection.run(write("in.jsonl", [*observations(3), BAD]), strict=True)
    collection.run(write("in.jsonl", observations(6, 3)), new_input=True)
    assert collection.status().items == 9


def test_strict_resumes_inside_a_matrix(collection):
    matrix = np.arange(40.0).reshape(10, 4)
    matrix[6, 0] = np.nan
    np.save("in.npy", matrix)
    with pytest.raises(NearflowError):
        collection.run("in.npy", strict=True)
    collection.run("in.npy", strict=True)
    assert (collection.status().events, collection.status().items) == (10, 9)


def test_a_followed_file_and_the_stream_are_read_together(collection):
    events = observations(9)
    with collection.live(write("in.jsonl", events[:3]), follow=True, output="out.jsonl"):
        collection.await_events(3)
        collection.add(events[3:6])
        collection.await_events(6)
        write("in.jsonl", events[6:], "a")
        collection.await_events(9)
    assert Path("out.jsonl").read_bytes() == replayed(events)


def timed(times):
    return [{"id": f"t{time}", "vector": [time], "time": time} for time in times]


def test_an_unused_stream_does_not_hold_the_watermark_back(collection):
    with collection.live(write("in.jsonl", timed([10, 20])), follow=True, max_delay=5, idle="1h"):
        collection.await_events(2)
        assert collection.status().watermark.timestamp() == 15


def test_the_slower_input_holds_the_watermark_back(collection):
    collection.add(timed([12]))
    with collection.live(write("in.jsonl", timed([10, 50])), follow=True, max_delay=0, idle="1h", output="out.jsonl"):
        collection.await_events(3)
        assert collection.status().watermark.timestamp() == 12
    assert [json.loads(line)["id"] for line in Path("out.jsonl").read_text().splitlines()] == ["t10", "t12"]


def test_a_silent_file_lets_the_watermark_go(collection):
    with collection.live(write("in.jsonl", timed([10])), follow=True, max_delay=0, idle="100ms"):
        collection.await_events(1)
        collection.add(timed([90]))
        until(lambda: collection.status().watermark.timestamp() == 90, "the watermark", 60)
