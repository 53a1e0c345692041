"""`nearflow send` and `nearflow tail`, as commands."""

import json
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import redis

from nearflow import Alert, Client, Rejected, Result, outputs
from nearflow.store.embedded import Embedded
from tests.client import live


def saved(path: Path, events: list) -> Path:
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def test_what_is_sent_gives_the_outputs_of_a_replay(redis_url: str, name: str, tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    events = [{"id": f"e{n % 900}", "vector": rng.integers(0, 9, 2 + (n % 500 == 7)).tolist()} for n in range(5000)]
    store = ["--redis", redis_url, "--name", name]
    early = live.command("send", saved(tmp_path / "early.jsonl", events[:1500]), *store)
    assert (early.returncode, "No engine is running" in early.stderr) == (0, True)
    with live.engine(redis_url, name):
        late = live.command("send", "-", "--wait", *store, input="\n".join(map(json.dumps, events[1500:])))
        tailed = live.command("tail", "--last", "all", "--no-follow", *store)
    assert late.returncode == 0
    assert "3,500 events committed" in late.stderr
    assert "7 rejected" in late.stderr
    replayed = live.command("replay", saved(tmp_path / "all.jsonl", events))
    got, expected = (
        [json.loads(line) | {"error": ""} for line in each.stdout.splitlines()] for each in (tailed, replayed)
    )
    assert got == expected


def test_send_honours_its_op_and_field_names_in_any_format(redis_url: str, name: str, tmp_path: Path) -> None:
    (tmp_path / "films.csv").write_text("sku,x,y,genre\n007,0,1,spy\n008,0,2,war\n")
    np.save(tmp_path / "rows.npy", np.array([[0, 3]], np.uint8))
    with live.engine(redis_url, name) as engine, Client(redis_url, name=name) as client:
        for arguments in (["films.csv", "--id-field", "sku", "--vector-field", "x,y"], ["rows.npy"]):
            assert (
                live.command("send", *arguments, "--op", "upsert", "--wait", *engine.store, cwd=tmp_path).returncode
                == 0
            )
        found = client.query([0, 0], include=["genre"]).neighbors
        assert [(each.id, each.attrs) for each in found] == [
            ("007", {"genre": "spy"}),
            ("008", {"genre": "war"}),
            ("#2", {}),
        ]
        assert len(live.command("tail", "--no-follow", *engine.store).stdout.splitlines()) == 1
        refused = live.command("send", saved(tmp_path / "bad.jsonl", [{"vector": [1]}]), "--wait", *engine.store)
    assert (refused.returncode, "1 value" in refused.stderr) == (1, True)


def test_waiting_with_no_engine_fails_and_keeps_the_events(redis_url: str, name: str, tmp_path: Path) -> None:
    file = saved(tmp_path / "events.jsonl", [{"vector": [1]}])
    done = live.command("send", file, "--wait", "--redis", redis_url, "--name", name)
    assert (done.returncode, "no engine is running" in done.stderr) == (1, True)
    assert redis.Redis.from_url(redis_url).xlen(f"nearflow:{{{name}}}:events") == 1


def test_with_no_engine_send_leaves_redis_room_to_work(tmp_path: Path) -> None:
    np.save(tmp_path / "rows.npy", np.ones((20_000, 256), np.float32))
    with closing(Embedded(tmp_path / "data")) as embedded, redis.Redis.from_url(embedded.url) as server:
        server.config_set("maxmemory", "16mb")
        done = live.command("send", tmp_path / "rows.npy", "--redis", embedded.url)
        assert (done.returncode, "no memory for more" in done.stderr) == (1, True)
        assert server.info("memory")["used_memory"] < 12 * 2**20


@pytest.fixture
def store(redis_url: str, name: str) -> list[str]:
    """A collection with 600 results, and an alert and a rejection among them."""
    written = [Result(seq, "r", []) for seq in range(601) if seq != 300]
    written += [Alert(5, "r", "novel", 1.0), Rejected(300, "r", "why", "{}")]
    with redis.Redis.from_url(redis_url) as server, server.pipeline() as pipe:
        for output in written:
            pipe.xadd(f"nearflow:{{{name}}}:{outputs.STREAMS[type(output)]}", {"json": outputs.encode(output)})
        pipe.execute()
    return ["--redis", redis_url, "--name", name]


def tailed(*arguments: str) -> list[int]:
    return [json.loads(line)["seq"] for line in live.command("tail", "--no-follow", *arguments).stdout.splitlines()]


def test_tail_merges_the_streams_in_order(store: list[str]) -> None:
    assert tailed("--last", "all", *store) == sorted([5, *range(601)])
    assert tailed(*store) == [5, 300, *range(591, 601)]
    assert tailed("--last", "290", "--emit", "results", *store) == list(range(311, 601))


def test_a_named_tail_of_alerts_follows_and_resumes(store: list[str], redis_url: str, name: str) -> None:
    arguments = ["--emit", "alerts", "--consumer", "me", *store]
    with subprocess.Popen([live.NEARFLOW, "tail", *arguments], stdout=subprocess.PIPE) as tail:
        assert json.loads(tail.stdout.readline())["seq"] == 5
        later = outputs.encode(Alert(700, "r", "novel", 1.0))
        redis.Redis.from_url(redis_url).xadd(f"nearflow:{{{name}}}:alerts", {"json": later})
        assert tail.stdout.readline() == later + b"\n"
        tail.send_signal(signal.SIGINT)
    assert tail.returncode == 0
    assert tailed(*arguments) == []


@pytest.mark.parametrize("arguments", [["--last", "-1"], ["--last", "1", "--consumer", "me"], ["--emit", ","]])
def test_tail_refuses_options_that_make_no_sense(arguments: list[str], tmp_path: Path) -> None:
    done = live.command("tail", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
