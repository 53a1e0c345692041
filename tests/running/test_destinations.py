import os
import signal
import subprocess
from pathlib import Path

import pytest

from nearflow.errors import NearflowError, UsageError
from scripts.benchmarks.harness.processes import NEARFLOW, nearflow
from scripts.faults.servers import until
from tests.running.collection import observations, replayed, write

EVENTS = observations(20)


@pytest.fixture
def half_done(collection):
    collection.run(write("in.jsonl", EVENTS[:10]), output="out.jsonl")
    write("in.jsonl", EVENTS[10:], "a")
    return collection


def test_a_file_of_someone_else_is_left_alone(collection):
    Path("out.jsonl").write_text("precious")
    with pytest.raises(NearflowError, match="did not write"):
        collection.run(write("in.jsonl", EVENTS), output="out.jsonl")
    assert Path("out.jsonl").read_text() == "precious"


@pytest.mark.parametrize("change", [lambda old: old + b"more\n", lambda old: old[:-5], lambda old: old[:-2] + b"]\n"])
def test_a_changed_output_is_left_alone(half_done, change):
    output = Path("out.jsonl")
    output.write_bytes(changed := change(output.read_bytes()))
    with pytest.raises(NearflowError, match="has changed"):
        half_done.run("in.jsonl", output="out.jsonl")
    assert output.read_bytes() == changed


def test_a_deleted_output_is_not_silently_begun_again(half_done):
    Path("out.jsonl").unlink()
    with pytest.raises(NearflowError, match="is gone"):
        half_done.run("in.jsonl", output="out.jsonl")
    assert not Path("out.jsonl").exists()


def test_a_moved_output_is_continued(half_done):
    Path("out.jsonl").rename("moved.jsonl")
    half_done.run("in.jsonl", output="moved.jsonl")
    assert Path("moved.jsonl").read_bytes() == replayed(EVENTS)


def test_another_file_gets_the_outputs_from_there_on(half_done):
    half_done.run("in.jsonl", output="next.jsonl")
    assert Path("out.jsonl").read_bytes() + Path("next.jsonl").read_bytes() == replayed(EVENTS)


def test_a_file_left_unfinished_is_finished_by_a_run_that_names_another(half_done, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(NearflowError, match="No space left"):
        patch.setattr(os, "pwrite", full)
        half_done.run("in.jsonl", output="out.jsonl")
    half_done.run("in.jsonl", output="next.jsonl")
    assert Path("out.jsonl").read_bytes() + Path("next.jsonl").read_bytes() == replayed(EVENTS)


def test_a_table_gets_one_header(collection, tmp_path):
    collection.run(write("in.jsonl", EVENTS[:10]), output="out.csv")
    collection.run(write("in.jsonl", EVENTS[10:], "a"), output="out.csv")
    nearflow("replay", "in.jsonl", "-o", "replay.csv", cwd=tmp_path)
    assert Path("out.csv").read_bytes() == Path("replay.csv").read_bytes()


def test_the_input_cannot_be_the_output(collection):
    with pytest.raises(UsageError, match="different files"):
        collection.run(write("in.jsonl", []), output="./in.jsonl", follow=True)


def test_a_refused_run_leaves_the_running_one_alone(collection):
    with collection.live(output="out.jsonl", window=50):
        for refused in [{"output": "out.jsonl"}, {"window": 6}, {"output": "no/such/folder.jsonl"}]:
            with pytest.raises((NearflowError, OSError)):
                collection.run(**refused)
        collection.add(EVENTS)
        collection.await_events(20)
    assert Path("out.jsonl").read_bytes() == replayed(EVENTS)


def test_an_output_changed_during_the_run_stops_it(collection):
    with pytest.raises(NearflowError, match="another program"), collection.live(output="out.jsonl") as engine:
        Path("out.jsonl").write_text("mine\n")
        collection.add(EVENTS)
        engine.exception(60)
    assert (Path("out.jsonl").read_text(), collection.status().events) == ("mine\n", 0)


def test_a_recording_goes_on_across_runs(half_done):
    half_done.run("in.jsonl", output="next.jsonl", record="run.rec")
    half_done.run(write("in.jsonl", observations(5, 20), "a"), output="next.jsonl", record="run.rec")
    nearflow("replay", "run.rec", "-o", "again.jsonl", cwd=Path.cwd())
    assert Path("again.jsonl").read_bytes() == Path("next.jsonl").read_bytes() != b""
    half_done.run(write("in.jsonl", observations(5, 25), "a"), output="next.jsonl")
    with pytest.raises(NearflowError, match="lacks part"):
        half_done.run("in.jsonl", output="next.jsonl", record="run.rec")


def test_standard_output_repeats_nothing_after_a_clean_end(collection, capfdbinary):
    collection.run(write("in.jsonl", EVENTS[:10]))
    collection.run(write("in.jsonl", EVENTS[10:], "a"))
    assert capfdbinary.readouterr().out == replayed(EVENTS)


def test_what_a_closed_pipe_did_not_take_comes_with_the_next_run(collection):
    reading, writing = os.pipe()
    os.close(reading)
    command = [NEARFLOW, "run", write("in.jsonl", EVENTS), *collection.arguments]
    closed = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (closed.returncode, b"Traceback" in closed.stderr) == (0, False)
    collection.run("in.jsonl", output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(EVENTS)


def test_an_output_that_nobody_reads_holds_the_input_back(collection):
    events = observations(5000)
    command = [NEARFLOW, "run", write("in.jsonl", events), "--batch-size", "50", *collection.arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as engine:
        until(lambda: collection.status().rate, "the first commits")
        until(lambda: not collection.status().rate, "the stall")
        assert collection.status().progress < 0.5
        assert engine.stdout.read() == replayed(events)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_on_standard_input_cleanly(collection, number):
    command = [NEARFLOW, "run", "-", "-o", "out.jsonl", *collection.arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as engine:
        engine.stdin.write(Path(write("in.jsonl", EVENTS[:10])).read_bytes())
        engine.stdin.flush()
        until(lambda: collection.status().events == 10, "the events")
        engine.send_signal(number)
        assert (engine.wait(60), b"10 events" in engine.stderr.read()) == (0, True)
    subprocess.run(command, input=Path(write("in.jsonl", EVENTS[10:])).read_bytes(), check=True)
    assert Path("out.jsonl").read_bytes() == replayed(EVENTS)
