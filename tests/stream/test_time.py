import pytest

from nearflow.chunks import Chunk, Part
from nearflow.stream.times import instant
from tests.stream.driver import Driver, ids, records

NOON = 1_717_156_800 * 10**6


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        ("2024-05-31T12:00:00Z", "s", NOON),
        ("2024-05-31 12:00", "ms", NOON),
        ("2024-05-31T17:30:00.000001+05:30", "s", NOON + 1),
        ("20240531", "s", NOON - 12 * 3600 * 10**6),
        (1_717_156_800.1, "s", NOON + 100_000),
        ("1717156800", "s", NOON),
        (1_717_156_800_001, "ms", NOON + 1000),
        (1_717_156_800_000_001_999, "ns", NOON + 1),
        (-1, "s", -(10**6)),
    ],
)
def test_a_time_is_read_to_the_microsecond(value, unit, expected):
    assert instant(value, unit) == expected


def at(time):
    return {"id": time, "time": time, "vector": [0]}


def answered(outputs):
    return [int(output.id) for output in outputs if output.type == "result"]


def test_the_watermark_is_the_least_of_the_partitions_that_are_not_idle():
    driver = Driver(max_delay=1)
    driver.chunk(Chunk(active=frozenset("ab")))
    assert answered(driver.send(at(10), at(20), at(30), partition="a")) == []
    assert answered(driver.send(at(5), at(12), partition="b")) == [5, 10]
    driver.restart()
    assert answered(driver.chunk(Chunk(active=frozenset("a")))) == [12, 20]
    (late,) = driver.chunk(Chunk([Part(records([at(13)]), partition="b")], active=frozenset("ab")))
    assert late.error.startswith("late") and driver.last.standing.watermark == 29 * 10**6
    assert answered(driver.end()) == [30]


def test_with_every_partition_idle_the_furthest_sets_the_watermark():
    driver = Driver(max_delay=1)
    driver.chunk(Chunk([Part(records([at(10), at(20)]), partition="a")], active=frozenset("ab")))
    assert answered(driver.chunk(Chunk(active=frozenset()))) == [10]


def test_an_event_from_the_future_expires_nothing():
    driver = Driver(ttl="5m")
    found = driver.send(at(1000), at(1061), at(1060), read_at=1000 * 10**6)
    assert "--max-ahead" in found[1].error and ids(found[2]) == ["1000"]


def test_a_stamp_in_the_wrong_unit_is_rejected():
    (rejected,) = Driver(clock="arrival").send({"vector": [0]}, stamps=[17 * 10**17], read_at=17 * 10**14)
    assert "year 3000" in rejected.error


def test_integers_of_any_size_survive_a_wait_and_a_restart():
    driver = Driver(max_delay=1, time_unit="ns")
    watch = {"op": "watch", "id": "w", "vector": [0], "radius": 1, "where": {"n": 2**70}}
    driver.send(watch, {"op": "upsert", "vector": [0], "n": 2**70, "time": 2 * 10**19})
    driver.restart()
    assert [(alert.watch, alert.time) for alert in driver.end()] == [("w", 2 * 10**19)]


def test_the_arrival_clock_replaces_an_events_own_time():
    driver = Driver(ttl=10, clock="arrival")
    found = driver.send({"vector": [0]}, at(5000), {"vector": [0]}, stamps=[0, 9 * 10**6, 10 * 10**6])
    assert [ids(each) for each in found] == [[], ["#0"], ["5000"]] and found[1].time == 5000


def test_a_query_that_waited_from_before_the_size_was_known_is_checked_when_processed():
    driver = Driver(max_delay=5)
    driver.send({"op": "query", "vector": [1, 2], "time": 3}, at(2))
    driver.restart()
    _, rejected = driver.end()
    assert "has 2 values" in rejected.error and '"query"' in rejected.event


def test_a_key_with_nothing_left_costs_nothing():
    driver = Driver(window=3, ttl=10, alert_quantile=0.5, k=1)
    for key in range(50):
        watch = {"op": "watch", "id": "w", "vector": [0], "radius": 1, "cooldown": 1, "ttl": 5, "time": 0}
        driver.send(*({"key": key, **event} for event in (watch, at(0), at(1), at(2))))
    assert len(driver.items) == 150 and len(driver.state) == 1 + 4 * 50
    driver.send({"op": "tick", "time": 12})
    assert not driver.items and len(driver.state) == 1
    assert (driver.last.standing.items, driver.last.standing.watches) == (0, 0)
