import pytest

from nearflow import outputs
from nearflow.options import Options
from nearflow.store import trimming
from nearflow.store.connection import connect
from nearflow.store.follower import Follower
from nearflow.store.keys import cursor_field
from tests.running.collection import Collection, observations, replayed


@pytest.fixture
def connection(redis_url, name):
    with connect(Options.of(redis=redis_url, name=name)) as connection:
        yield connection


def fill(connection, key, count, value="x"):
    with connection.client.pipeline(transaction=False) as pipeline:
        for number in range(1, count + 1):
            pipeline.xadd(key, {"json": value}, f"{number}-0")
        pipeline.execute()


def left(connection, key, retain, input_bytes=2**30):
    trimming.trim_now(connection, retain, input_bytes)
    return [int(id.partition(b"-")[0]) for id, _ in connection.client.xrange(key)]


def test_a_run_keeps_the_last_outputs_and_inputs(redis_url, name, connection):
    collection, events = Collection(redis_url, name), observations(300)
    collection.add(events)
    with collection.live(retain=25):
        collection.await_events(300)
    assert collection.stream().splitlines() == replayed(events).splitlines()[-25:]
    assert connection.client.xlen(connection.keys.events) == 25


def test_a_reader_with_no_name_is_told_when_trimming_overtakes_it(connection, caplog):
    key, follower = connection.keys.of("results"), Follower(connection, ["results"], None)
    fill(connection, key, 1000, outputs.encode(outputs.Result(0, "a", [])))
    for retain, warnings in [(1000, 0), (800, 0), (400, 1), (10, 1)]:
        left(connection, key, retain)
        assert follower.read(0) and caplog.text.count("trimmed past this reader") == warnings


def test_what_a_group_has_not_acknowledged_stays(connection):
    key, client = connection.keys.of("results"), connection.client
    fill(connection, key, 1000)
    client.xgroup_create(key, "slow", "0")
    client.xgroup_create(key, "quick", "$")
    assert len(left(connection, key, 10)) == 1000
    client.xreadgroup("slow", "one", {key: ">"}, count=500)
    client.xack(key, "slow", *(f"{number}-0" for number in range(1, 501) if number != 99))
    assert left(connection, key, 10)[0] == 99
    client.xack(key, "slow", "99-0")
    assert left(connection, key, 733)[0] == 268
    assert left(connection, key, 10)[0] == 500
    client.xgroup_destroy(key, "slow")
    assert left(connection, key, 10) == list(range(991, 1001))


def test_input_that_is_not_committed_stays(connection):
    keys = connection.keys
    fill(connection, keys.events, 500)
    assert len(left(connection, keys.events, 10)) == 500
    connection.client.hset(keys.control, cursor_field("stream"), "123-0 123")
    assert left(connection, keys.events, 10)[0] == 123


def test_committed_input_is_bounded_in_bytes(connection):
    keys = connection.keys
    fill(connection, keys.events, 30, "x" * 50_000)
    connection.client.hset(keys.control, cursor_field("stream"), "28-0 28")
    assert len(left(connection, keys.events, 1000, 10**7)) == 30
    assert left(connection, keys.events, 1000, 10**6) == [28, 29, 30]


def test_a_committed_bulk_entry_does_not_stay_at_the_head(connection):
    keys = connection.keys
    fill(connection, keys.events, 3, "x" * 100_000)
    connection.client.hset(keys.control, cursor_field("stream"), "2-0 2")
    assert left(connection, keys.events, 1000) == [2, 3]
