"""What a run does when Redis misbehaves. Each test has a server of its own."""

import contextlib
import json
import shutil
import time
from pathlib import Path

import pytest
import redis

from nearflow import Client
from nearflow.cli.main import main
from nearflow.errors import BadEvent, NearflowError
from nearflow.store import catalog, commit
from nearflow.store.connection import connect
from nearflow.store.keys import Keys
from nearflow.store.wire import Wire
from scripts.faults import servers
from scripts.faults.servers import until
from tests.client.live import Relay
from tests.running.collection import Collection, observations, replayed, write

KEYS = Keys("c")
EVENTS = observations(40)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with servers.standalone(tmp_path) as [server]:
        yield server


@pytest.fixture
def collection(server):
    return Collection(server.url, KEYS.name)


def fill(server, room=0):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + room)


@contextlib.contextmanager
def failing(collection, message):
    with pytest.raises(NearflowError, match=message), collection.live() as engine:
        yield
        engine.exception(60)


def go_back(server, saved):
    server.kill()
    shutil.rmtree(server.folder)
    shutil.copytree(saved, server.folder)
    server.start()


def test_a_live_run_outlasts_a_restart(server, collection):
    with collection.live():
        collection.add(EVENTS[:20])
        collection.await_events(20)
        server.kill()
        server.start()
        collection.add(EVENTS[20:])
        collection.await_events(40)
    assert collection.stream() == replayed(EVENTS)


def test_an_idle_engine_learns_that_it_is_fenced(collection):
    with failing(collection, "fenced"):
        collection.run(write("in.jsonl", EVENTS))


def test_a_server_that_went_back_stops_the_run(server, collection, tmp_path):
    with failing(collection, "lost writes"):
        collection.add(EVENTS[:20])
        collection.await_events(20)
        shutil.copytree(server.folder, tmp_path / "saved")
        collection.add(EVENTS[20:30])
        collection.await_events(30)
        go_back(server, tmp_path / "saved")
        collection.add(EVENTS[20:])


def test_an_output_that_is_ahead_of_the_server_is_refused(server, collection, tmp_path):
    collection.run(write("in.jsonl", EVENTS[:20]), output="out.jsonl")
    shutil.copytree(server.folder, tmp_path / "saved")
    collection.run(write("in.jsonl", EVENTS[20:], "a"), output="out.jsonl")
    go_back(server, tmp_path / "saved")
    with pytest.raises(NearflowError, match="lost writes"):
        collection.run("in.jsonl", output="out.jsonl")


def test_an_emptied_server_stops_the_run(server, collection):
    # A run that is still loading misses its state first.
    with failing(collection, "is gone|state was deleted"):
        server.client.flushall()


@pytest.mark.parametrize("lost", [KEYS.shard(0), KEYS.state])
def test_a_lost_key_is_refused(server, collection, lost):
    collection.run(write("in.jsonl", EVENTS), shards=2)
    server.client.delete(lost)
    with pytest.raises(NearflowError, match="lost writes"):
        collection.run("in.jsonl")


def test_a_shard_lost_during_a_run_is_refused_by_the_next(server, collection):
    with collection.live(shards=2):
        collection.add(EVENTS[:20])
        collection.await_events(20)
        server.client.delete(KEYS.shard(0))
        collection.add(EVENTS[20:])
        collection.await_events(40)
    with pytest.raises(NearflowError, match="lost writes"):
        collection.run(write("in.jsonl", []))


@pytest.mark.parametrize("side", ["checkpoint", "shards"])
def test_a_cluster_node_that_went_back_is_refused(tmp_path, side):
    with servers.cluster(tmp_path, nodes=2) as nodes:
        collection = Collection(nodes[0].url, KEYS.name)
        collection.run(write(tmp_path / "in.jsonl", EVENTS[:20]))
        assert all(node.client.keys("*:items") for node in nodes)
        [node] = [each for each in nodes if bool(each.client.keys(KEYS.control)) == (side == "checkpoint")]
        saved = {
            key: node.client.dump(key) for key in node.client.scan_iter() if (b"items" in key) == (side == "shards")
        }
        collection.run(write(tmp_path / "in.jsonl", EVENTS[20:], "a"))
        for key, value in saved.items():
            node.client.restore(key, 0, value, replace=True)
        with pytest.raises(NearflowError, match="lost writes"):
            collection.run(str(tmp_path / "in.jsonl"))
        with connect(collection.options) as connection:
            catalog.drop(connection)
        assert not any(node.client.dbsize() for node in nodes)


def test_a_live_run_follows_slots_that_move(tmp_path):
    with servers.cluster(tmp_path, nodes=2) as nodes:
        collection = Collection(nodes[0].url, KEYS.name)
        with collection.live(shards=2):
            collection.add(EVENTS[:20])
            collection.await_events(20)
            collection.add(EVENTS[20:30])
            for key in (KEYS.control, KEYS.shard(0)):
                source, target = sorted(nodes, key=lambda node: not node.client.keys(key))
                move_slot(source, target, source.client.cluster("KEYSLOT", key))
            collection.add(EVENTS[30:])
            collection.await_events(40)
        assert (collection.stream(), sum(collection.status().shards)) == (replayed(EVENTS), 40)


def move_slot(source, target, slot):
    target.client.cluster("SETSLOT", slot, "IMPORTING", source.client.cluster("MYID"))
    source.client.cluster("SETSLOT", slot, "MIGRATING", target_id := target.client.cluster("MYID"))
    while keys := source.client.cluster("GETKEYSINSLOT", slot, 1):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 5000, replace=True)
        time.sleep(0.2)  # So that the engine meets the slot half moved.
    for node in (target, source):
        node.client.cluster("SETSLOT", slot, "NODE", target_id)


def test_an_eviction_policy_is_refused_at_the_start_and_later(server, collection):
    with failing(collection, "allkeys-lru.*noeviction"):
        server.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(NearflowError, match="allkeys-lru"):
        collection.run(write("in.jsonl", EVENTS))


def test_another_format_is_refused(server, collection):
    collection.run(write("in.jsonl", EVENTS))
    server.client.hset(KEYS.control, "format", 99)
    with pytest.raises(NearflowError, match="format 99"):
        collection.run("in.jsonl")
    assert server.client.hget(KEYS.control, "format") == b"99"


def test_a_key_of_the_wrong_type_commits_nothing(server, collection):
    with failing(collection, "is a string, not a stream"):
        server.client.set(KEYS.of("results"), "in the way")
        collection.add(EVENTS)
    assert collection.status().events == 0


FAT = [each | {"time": 0, "text": f"é{n:02}" * 12_000, "include": ["text"], "k": 40} for n, each in enumerate(EVENTS)]
SMALLEST_LIMITS = ("--proto-max-bulk-len", "1mb", "--client-query-buffer-limit", "1mb")


@pytest.mark.parametrize(("kind", "output"), [("standalone", "out.jsonl"), ("standalone", None), ("cluster", None)])
def test_a_commit_far_past_the_servers_limits_happens_once(tmp_path, monkeypatch, kind, output):
    monkeypatch.chdir(tmp_path)
    with getattr(servers, kind)(tmp_path, *SMALLEST_LIMITS) as nodes:
        collection = Collection(nodes[0].url, KEYS.name)
        collection.add([*FAT, {"op": "tick", "time": 9}])
        with collection.live(max_delay=1, output=output, shards=1):
            collection.await_events(41)
        assert (Path(output).read_bytes() if output else collection.stream()) == replayed(FAT)
        assert sum(collection.status().shards) == 40
        assert not any(node.client.keys(KEYS.staged) for node in nodes)


def test_a_large_commit_waits_for_room_and_leaves_nothing_meanwhile(server, collection, caplog):
    server.client.config_set("proto-max-bulk-len", "1mb")
    with collection.live(write("in.jsonl", []), follow=True, output="out.jsonl", max_delay=1):
        fill(server, 25_000_000)
        write("in.jsonl", [*FAT, {"op": "tick", "time": 9}], "a")
        until(lambda: "out of memory" in caplog.text, "the warning")
        until(lambda: not server.client.exists(KEYS.staged), "the pieces to go")
        assert (collection.status().items, Path("out.jsonl").read_bytes()) == (0, b"")
        server.client.config_set("maxmemory", 0)
        collection.await_events(41)
    assert Path("out.jsonl").read_bytes() == replayed(FAT)


def test_an_answer_that_no_stream_entry_can_hold_is_rejected(collection, monkeypatch):
    monkeypatch.setattr(commit, "_ENTRY_BYTES", 60_000)
    collection.add(FAT[:3])
    with (
        collection.live(),
        Client(collection.options.redis, name=KEYS.name) as client,
        pytest.raises(BadEvent, match="1 GiB"),
    ):
        client.query([0, 0, 0, 0], include=["text"])
    assert collection.stream() == replayed(FAT[:2])
    assert [json.loads(line)["seq"] for line in collection.stream("rejected").splitlines()] == [2, 3]


def test_a_transaction_that_is_refused_only_at_its_end_shows_the_cause(server):
    with contextlib.closing(Wire(server.client)) as wire:
        wire.call([("MULTI",), ("SET", "a", "b")])
        fill(server, -100_000)
        with pytest.raises(redis.OutOfMemoryError):
            wire.call([("EXEC",)])


def test_a_live_run_follows_a_failover_behind_one_address(server, tmp_path):
    with servers.standalone(tmp_path / "second") as [second], contextlib.closing(Relay(server.url)) as address:
        server.client.config_set("repl-diskless-sync-delay", 0)
        second.client.replicaof("127.0.0.1", server.port)
        collection = Collection(address.url, KEYS.name)
        with collection.live():
            collection.add(EVENTS[:20])
            collection.await_events(20)
            until(
                lambda: (
                    server.client.info()["slave0"]["state"] == "online"
                    if server.client.info()["connected_slaves"]
                    else 0
                ),
                "the replica",
            )
            server.client.execute_command("FAILOVER")
            until(lambda: second.client.role()[0] == b"master", "the failover")
            address.target = second.url
            collection.add(EVENTS[20:])
            collection.await_events(40)
            second.client.delete(KEYS.engine)
            until(lambda: second.client.exists(KEYS.engine), "a heartbeat", 30)
        assert collection.stream() == replayed(EVENTS)


def test_the_documented_permissions_suffice_whatever_form_of_reply_the_url_asks_for(server):
    server.client.execute_command("ACL SETUSER engine on >secret ~nearflow:* +@all -@dangerous +info")
    url = f"redis://engine:secret@127.0.0.1:{server.port}?protocol=3&decode_responses=true"
    collection = Collection(url, KEYS.name)
    with collection.live(retain=50):
        collection.add(EVENTS)
        collection.await_events(40)
    assert collection.stream() == replayed(EVENTS)
    assert not collection.status().engine_alive
    assert main(["export", "-o", "saved.jsonl", *collection.arguments]) == main(["drop", *collection.arguments]) == 0
    assert not server.client.dbsize() and not server.client.acl_log()


def test_a_full_server_is_waited_for(server, collection, caplog):
    with collection.live(write("in.jsonl", []), follow=True, output="out.jsonl"):
        fill(server, -100_000)
        write("in.jsonl", EVENTS, "a")
        until(lambda: "out of memory" in caplog.text, "the warning")
        assert (collection.status().events, Path("out.jsonl").read_bytes()) == (0, b"")
        server.client.config_set("maxmemory", 0)
        collection.await_events(40)
    assert Path("out.jsonl").read_bytes() == replayed(EVENTS)


def test_a_full_server_can_be_emptied(server, collection):
    collection.run(write("in.jsonl", observations(3000, dim=100)), op="upsert")
    fill(server, -100_000)
    collection.run(write("in.jsonl", [{"op": "delete", "id": f"e{n}"} for n in range(3000)], "a"))
    assert (collection.status().items, sum(collection.status().shards)) == (0, 0)


def test_a_backlog_that_fills_the_server_is_drained(server, collection):
    events = observations(3000, dim=100)
    collection.add(events)
    fill(server, -100_000)
    with collection.live(window=10, k=1, retain=10**6):
        collection.await_events(3000)
    assert collection.stream() == replayed(events, window=10, k=1)


def test_a_server_that_cannot_save_is_waited_for(server, collection, caplog):
    with collection.live(write("in.jsonl", []), follow=True, output="out.jsonl"):
        (server.folder / "dump.rdb").mkdir()
        server.client.config_set("save", "3600 1")
        server.client.bgsave()
        until(lambda: server.client.info("persistence")["rdb_last_bgsave_status"] == "err", "the save to fail")
        write("in.jsonl", EVENTS, "a")
        until(lambda: "cannot write to its disk" in caplog.text, "the warning")
        server.client.config_set("save", "")
        collection.await_events(40)
    assert Path("out.jsonl").read_bytes() == replayed(EVENTS)


def test_a_stop_ends_the_wait_with_the_cause(server, collection, caplog):
    with pytest.raises(NearflowError, match="out of memory"), collection.live(write("in.jsonl", []), follow=True):
        fill(server, -100_000)
        write("in.jsonl", EVENTS, "a")
        until(lambda: "out of memory" in caplog.text, "the warning")
    assert collection.status().events == 0
