"""Recordings of runs, and replay at the pace of the events."""

import gzip
import json
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

import nearflow
from nearflow import NearflowError, UsageError
from nearflow.chunks import Chunk, Part, Unreadable
from nearflow.cli.main import main
from nearflow.connectors import paced
from nearflow.connectors.replay_input import open_replay
from nearflow.formats import recording
from nearflow.options import Options
from nearflow.outputs import decode
from tests.connectors.live import line_count, running, wait_until

VECTORS = np.random.default_rng(4).normal(size=(1500, 4))
EVENTS = [{"id": f"e{n}", "time": n, "vector": vector} for n, vector in enumerate(VECTORS[:60].tolist())]


def written(path):
    return list(map(decode, path.read_bytes().splitlines()))


def save(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return str(path)


def recorded(path, *chunks, **options):
    path.write_bytes(recording.header(Options.of(**options)) + b"".join(map(recording.frame, chunks)))
    return path


@pytest.fixture
def run(redis_url, name, tmp_path):
    def run(events, *more, output="out.jsonl"):
        path, store = save(tmp_path / "in.jsonl", events), ("--redis", redis_url, "--name", name)
        return main(["run", path, "-o", str(tmp_path / output), *store, *map(str, more)])

    return run


def test_a_live_run_with_several_senders_and_kills_replays_to_the_same_bytes(redis_url, name, tmp_path):
    def send(sender):
        with nearflow.Client(redis_url, name=name) as client:
            for start in range(500 * sender, 500 * sender + 500, 10):
                client.send({"id": f"e{n % 400}", "vector": VECTORS[n]} for n in range(start, start + 10))

    senders = [threading.Thread(target=send, args=[number]) for number in range(3)]
    output, record, again = tmp_path / "out.jsonl", tmp_path / "run.rec", tmp_path / "again.jsonl"
    settings = ("--redis", redis_url, "--name", name, "--window", 300, "--metric", "cosine", "--batch-size", 10)
    for sender in senders:
        sender.start()
    for lines in (200, 800, 1500):
        with running("-o", output, "--record", record, *settings) as engine:
            wait_until(lambda lines=lines: line_count(output) >= lines, engine)
    for sender in senders:
        sender.join()
    assert main(["replay", str(record), "-o", str(again)]) == 0
    assert again.read_bytes() == output.read_bytes()
    assert line_count(again) == 1500


def test_a_recording_starts_from_the_stored_collection_and_its_options_can_be_overridden(run, tmp_path):
    record, watch = tmp_path / "run.rec", {"op": "watch", "id": "w", "k": 2, "vector": [0, 0, 0, 0]}
    assert run([watch, *EVENTS[:30]], "--ttl", "20s", "--metric", "minkowski", "--p", 3, "-k", 2) == 0
    assert run([watch, *EVENTS], "--record", record, output="later.jsonl") == 0
    assert list(nearflow.replay(record, workers=2, batch_size=7)) == written(tmp_path / "later.jsonl")
    other = nearflow.replay(record, k=4, metric="manhattan", emit="results")
    assert list(other) == list(nearflow.replay([watch, *EVENTS], k=4, metric="manhattan", emit="results", ttl=20))[30:]
    with pytest.raises(UsageError, match="--dtype cannot change"):
        nearflow.replay(record, dtype="float64")


def test_a_recording_goes_on_past_the_end_of_a_file_and_a_strict_stop(run, tmp_path):
    settings = ("--record", tmp_path / "run.rec", "--max-delay", 10)
    more = [*EVENTS[:30], {"vector": "bad"}, *EVENTS[30:]]
    assert run(EVENTS[:20], *settings) == 0
    assert run(more, *settings, "--strict") == 1
    assert run(more, *settings) == 0
    assert list(nearflow.replay(tmp_path / "run.rec")) == written(tmp_path / "out.jsonl")
    assert run(more, *settings, "-k", 9) == 2


def test_a_recording_holds_the_reference_and_the_covariance(run, tmp_path):
    reference = save(tmp_path / "items.jsonl", EVENTS[:40])
    assert run(EVENTS[40:], "--reference", reference, "--metric", "mahalanobis", "--record", tmp_path / "run.rec") == 0
    (tmp_path / "items.jsonl").unlink()
    (packed := tmp_path / "run.gz").write_bytes(gzip.compress((tmp_path / "run.rec").read_bytes()))
    assert list(nearflow.replay(packed)) == written(tmp_path / "out.jsonl")


def test_what_still_waited_when_the_run_stopped_stays_unanswered(tmp_path):
    path = recorded(tmp_path / "a", Chunk([Part(EVENTS[:10])]), max_delay=3)
    assert [each.id for each in nearflow.replay(path)] == [f"e{n}" for n in range(7)]


def test_every_kind_of_record_comes_back(tmp_path):
    part = Part([b"\xff", {"big": 10**30, "nested": [{"a": None}]}, Unreadable("cause", "text")], stamps=[1, 2, 3])
    source, _ = open_replay(recorded(tmp_path / "a", Chunk([part])), Options())
    with closing(source):
        assert source.read(10, 0).parts == [part]


def test_a_recording_never_chooses_code_to_run(tmp_path, monkeypatch):
    (tmp_path / "recorded_metric.py").write_text("def gap(a, b):\n    return abs(a[0] - b[0])\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = recorded(tmp_path / "a", Chunk([Part(EVENTS[:3])]), metric="recorded_metric:gap")
    with pytest.raises(UsageError, match="name it with --metric"):
        nearflow.replay(path)
    assert "recorded_metric" not in sys.modules
    assert len(list(nearflow.replay(path, metric="cosine"))) == 3


def test_a_recording_holds_no_password():
    assert b"hunter2" not in recording.header(Options.of(redis="redis://:hunter2@h", kafka_option="a=hunter2"))


def test_a_cut_recording_gives_what_it_has_and_then_fails(tmp_path):
    path = recorded(tmp_path / "a", Chunk([Part(EVENTS[:3])]), Chunk([Part(EVENTS[3:6])]))
    path.write_bytes(path.read_bytes()[:-5])
    source, _ = open_replay(path, Options())
    with closing(source):
        assert len(source.read(10, 0)) == 3
        with pytest.raises(NearflowError, match="cut short"):
            source.read(10, 0)


class Clock:
    now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_events_are_paced_by_their_times(name, tmp_path, monkeypatch):
    monkeypatch.setattr(paced, "time", clock := Clock())
    times = [1000, 1010, None, 1005, 1040]
    save(tmp_path / "a.jsonl", [{"at": time, "vector": [1]} for time in times])
    (tmp_path / "a.csv").write_text("at,x\n" + "".join(f"{time or ''},1\n" for time in times))
    source, _ = open_replay(tmp_path / name, Options.of(speed=10, time_field="at"))
    came = []
    with closing(source):
        while not came or len(came) < len(times):
            began, chunk = clock.now, source.read(3, 0.25)
            assert clock.now - began <= 0.25
            came += [clock.now - 100] * len(chunk or ())
    assert came == [0, 1, 1, 1, 4]
    assert chunk.end
