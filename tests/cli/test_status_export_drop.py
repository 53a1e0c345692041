import json
import random
from contextlib import closing
from pathlib import Path

import pytest

from nearflow.cli.main import main
from nearflow.options import Options
from nearflow.store import copying
from nearflow.store.connection import connect
from nearflow.store.disk_hash import DiskHash
from nearflow.stream import stored
from scripts.faults import servers
from tests import model
from tests.running.collection import Collection, observations, write


@pytest.fixture
def collection(redis_url, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Collection(redis_url, name)


def test_status_shows_where_the_collection_stands(collection, capsys):
    collection.run(write("in.jsonl", [each | {"time": 60} for each in observations(7)]), shards=3, max_delay=10)
    collection.add(observations(2))
    capsys.readouterr()
    assert main(["status", "--json", *collection.arguments]) == 0
    now = json.loads(capsys.readouterr().out)
    assert (now["items"], sum(now["shards"]), len(now["shards"]), now["lag"], now["dim"]) == (7, 7, 3, 2, 4)
    assert (now["watermark"], now["engine_alive"]) == ("1970-01-01T00:00:50Z", False)
    with collection.live():
        assert main(["status", *collection.arguments]) == 0
    shown = capsys.readouterr().out
    assert "alive" in shown and "--max-delay 10s --shards 3" in shown


@pytest.mark.parametrize(("command", "status"), [("status", 1), ("export", 1), ("drop", 0)])
def test_looking_at_nothing_makes_nothing(tmp_path, monkeypatch, capsys, command, status):
    monkeypatch.chdir(tmp_path)
    assert main([command]) == status
    assert "no collection 'default'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_drop_deletes_one_collection_and_only_when_it_is_stopped(collection, redis_url, name, capsys):
    neighbour = Collection(redis_url, name + "2")
    neighbour.run(write("in.jsonl", observations(5)))
    collection.add(observations(5))
    with collection.live():
        assert main(["drop", *collection.arguments]) == 1
        assert "stop it first" in capsys.readouterr().err
    assert main(["drop", *collection.arguments]) == 0
    with connect(collection.options) as connection:
        assert all(neighbour.options.name.encode() in key for key in connection.client.keys(f"*{name}*"))
    assert sum(neighbour.status().shards) == 5


@pytest.mark.parametrize("file", ["saved.jsonl", "saved.jsonl.gz"])
def test_an_export_loads_back_with_another_shard_count(collection, redis_url, name, file):
    events = model.random_events(random.Random(3), 300)
    probes = [
        {"op": "query", "id": "q", "key": key, "vector": [0, 1, 2], "k": 99, "include": ["colour"]}
        for key in (None, "a", "b")
    ]
    collection.run(write("in.jsonl", events), shards=5)
    assert main(["export", "-o", file, *collection.arguments]) == 0
    copy, answers = Collection(redis_url, name + "2"), []
    copy.run(write("none.jsonl", []), reference=file, shards=2)
    for number, each in enumerate((collection, copy)):
        each.run(write("probes.jsonl", probes), new_input=True, output=f"{number}.jsonl")
        answers.append([json.loads(line)["neighbors"] for line in Path(f"{number}.jsonl").read_text().splitlines()])
    assert answers[0] == answers[1] and any(answers[0])
    assert copy.status().watches == collection.status().watches > 0


def test_an_export_holds_the_events_that_wait(collection, redis_url, name):
    events = model.random_events(random.Random(5), 300)
    collection.add(events)
    with collection.live(max_delay="1000d"):
        collection.await_events(300)
    assert collection.status().waiting > 0
    assert main(["export", "-o", "saved.jsonl", *collection.arguments]) == 0
    probes = [{"op": "query", "key": key, "vector": [0, 1, 2], "k": 99} for key in (None, "a", "b")]
    copy, answers = Collection(redis_url, name + "2"), []
    copy.run(write("none.jsonl", []), reference="saved.jsonl", output="released1.jsonl")
    collection.run("none.jsonl", output="released0.jsonl")
    for number, each in enumerate((collection, copy)):
        each.run(write("probes.jsonl", probes), new_input=True, output=f"released{number}.jsonl")
        found = map(json.loads, Path(f"released{number}.jsonl").read_text().splitlines())
        answers.append([output["neighbors"] for output in found if output["type"] == "result"])
    assert len(answers[0]) > 10 and answers[0] == answers[1]


def test_an_export_names_its_options_and_all_that_it_cannot_hold(collection, capsys):
    watch = {"op": "watch", "id": "w", "vector": [0] * 4, "radius": 999, "cooldown": "1h", "time": 0}
    events = [watch, *observations(9), {"op": "delete", "id": "e7"}]
    collection.run(write("in.jsonl", events), metric="manhattan", window=8, alert_quantile=0.9)
    collection.add(observations(2))
    assert main(["export", "-o", "saved.jsonl", *collection.arguments]) == 0
    said = capsys.readouterr().err
    for words in (
        "--metric manhattan --window 8",
        "cooldowns of 1 ",
        "behind --alert-quantile",
        ": 1 writes",
        "2 entries",
    ):
        assert words in said


@pytest.mark.parametrize("kind", ["standalone", "cluster"])
def test_an_export_is_of_one_commit_while_the_engine_writes(tmp_path, kind):
    with getattr(servers, kind)(tmp_path) as nodes:
        collection, sent = Collection(nodes[0].url, "c"), 0

        def write_more(_read):
            nonlocal sent
            collection.add(observations(30, sent))
            collection.await_events(sent := sent + 30)

        with (
            collection.live(window=50, shards=6, op="upsert"),
            connect(Options.of(redis=nodes[0].url, name="c")) as connection,
            closing(DiskHash()) as items,
            closing(DiskHash()) as state,
        ):
            write_more(0)
            write_more(0)
            standing = copying.copy(connection, items, state, write_more).standing
            ids = {stored.names_of(field)[1] for field, _ in items.fields()}
            assert not connection.client.exists(connection.keys.journal, connection.keys.exporting)
    assert standing.seq == sent > 200
    assert ids == {f"e{n}" for n in range(sent - 50, sent)}
