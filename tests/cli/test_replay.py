import json
import os
import signal
import subprocess
import sys

import pytest

from nearflow.cli.main import main

GOOD, BAD = '{"vector": [1]}\n', '{"vector": []}\n'


@pytest.fixture
def nearflow(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(arguments, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        status = main(arguments.split())
        return status, *capfd.readouterr()

    return run


def test_rejections_are_counted_and_the_job_succeeds(nearflow):
    status, out, err = nearflow("replay events --alert-within 0", events=GOOD + BAD + "\n" + GOOD)
    assert [json.loads(line)["type"] for line in out.splitlines()] == ["result", "rejected", "result", "alert"]
    assert status == 0 and "2 results, 1 alert, 1 rejected" in err and "1 duplicate" in err and "vector is empty" in err


@pytest.mark.parametrize(("events", "reference", "what"), [(BAD, GOOD, "input"), (GOOD, BAD, "reference")])
def test_a_file_with_only_bad_events_fails(nearflow, events, reference, what):
    status, _, err = nearflow("replay events --reference items", events=events, items=reference)
    assert status == 1 and err.endswith(f"error: every event of the {what} was rejected\n")


def test_strict_writes_the_first_rejection_and_names_its_line(nearflow):
    status, out, err = nearflow("replay events --strict", events=GOOD + "\n" + BAD + GOOD + BAD)
    assert (status, len(out.splitlines())) == (1, 2) and err.endswith("error: events, line 3: vector is empty\n")


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        ("replay missing", 1, "missing"),
        ("replay events --reference missing", 1, "missing"),
        ("replay events --config missing", 1, "missing"),
        ("replay events -k many", 2, "--k must be a whole number"),
        ("replay events --ttl 3weeks", 2, "--ttl must be a duration"),
        ("replay events --metric cosin", 2, "cosine"),
        ("replay events --metric mahalanobis", 2, "--covariance"),
        ("replay events --alert-beyond 1 --alert-quantile 0.5", 2, "together"),
        ("replay events --device cuda", 2, "--device cpu"),
        ("replay events --config events", 2, "events: "),
        ("replay events --frobnicate", 2, "--frobnicate"),
    ],
)
def test_a_mistake_is_one_line_and_its_exit_status(nearflow, arguments, expected, message):
    status, out, err = nearflow(arguments, events=GOOD)
    assert (status, out, len(err.splitlines())) == (expected, "", 1) and message in err


def test_the_command_line_wins_over_a_config_file(nearflow):
    config = 'k = 3\nwindow = 2\nemit = ["results"]\nalert-within = 1\nname = "only-for-run"\n'
    _, out, _ = nearflow("replay events --config options --window 9", events=GOOD * 5, options=config)
    assert [len(json.loads(line)["neighbors"]) for line in out.splitlines()] == [0, 1, 2, 3, 3]


def test_the_summary_gives_the_quantiles_of_the_distances(nearflow):
    events = "".join(f'{{"vector": [{n * (n + 1) // 2}]}}\n' for n in range(1001))
    *_, err = nearflow("replay events -k 1 --emit alerts", events=events)
    assert err.splitlines()[-2].split() == ["nearest", "1", "10", "100", "500", "900", "990", "999", "1000"]


def piped():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-m", "nearflow", "replay", "-"], **pipes)
    os.write(process.stdin.fileno(), GOOD.encode())
    assert json.loads(process.stdout.readline())["seq"] == 0
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_with_a_summary(number):
    with piped() as process:
        process.send_signal(number)
        assert process.wait(60) == 130
        assert b"1 event in" in (err := process.stderr.read()) and b"Traceback" not in err


def test_a_closed_pipe_ends_quietly():
    with piped() as process:
        process.stdout.close()
        os.write(process.stdin.fileno(), GOOD.encode())
        assert process.wait(60) == 0 and b"rror" not in process.stderr.read()


def test_the_demo_shows_its_neighbours_each_time_it_is_run(nearflow):
    for _ in range(2):
        status, out, err = nearflow("demo")
        assert status == 0 and "██" in out and "same digit for 97.2%" in out and "holding 1,797 items" in err
