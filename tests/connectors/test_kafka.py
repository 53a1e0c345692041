"""Kafka in and out, on librdkafka's mock cluster."""

import ctypes
import json
import socket
import time
from contextlib import closing

import numpy as np
import pytest
import redis
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition, cimpl

import nearflow
from nearflow import Alert, NearflowError, Result, Update, UsageError
from nearflow.chunks import Unreadable
from nearflow.cli.main import main
from nearflow.connectors.kafka import KafkaSink, KafkaSource, source, topic
from nearflow.options import Options
from nearflow.outputs import decode
from nearflow.store.keys import Keys
from tests.connectors.live import line_count, running, wait_until

PARTITIONS = 4  # Of a topic that the mock cluster makes.


class Cluster:
    def __init__(self):
        self.producer = Producer({"test.mock.num.brokers": 2, "log_level": 0, "enable.idempotence": True})
        self.brokers = ",".join(f"{b.host}:{b.port}" for b in self.producer.list_topics(timeout=10).brokers.values())

    def url(self, name):
        self.producer.list_topics(name, timeout=10)  # Makes the topic.
        return f"kafka://{self.brokers}/{name}"

    def send(self, name, partition, *values, **more):
        for value in values:
            self.producer.produce(name, value, partition=partition, **more)
        assert self.producer.flush(30) == 0

    def messages(self, name):
        settings = {"bootstrap.servers": self.brokers, "group.id": "test", "fetch.wait.max.ms": 10}
        with closing(Consumer(settings | {"enable.partition.eof": True})) as consumer:
            consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
            found, ended = [], set()
            while len(ended) < PARTITIONS:
                message = consumer.poll(30)
                ended.add(message.partition()) if message.error() else found.append(message)
        return found


@pytest.fixture(scope="module")
def kafka():
    cluster = Cluster()
    yield cluster
    cluster.producer.close()


def take(reader, count, limit=100):
    """The chunks that hold the next `count` events."""
    chunks = []
    while sum(map(len, chunks)) < count:
        if (chunk := reader.read(limit, 0.1)) is not None:
            chunks.append(chunk)
    return chunks


def records(chunks):
    return [(part.partition, record) for chunk in chunks for part in chunk.parts for record in part.records]


def test_every_partition_is_read_from_its_start_and_resumes(kafka, name):
    sent = [(f"kafka:{number}", b"%d" % n) for number in range(3) for n in range(10)]
    for partition, value in sent:
        kafka.send(name, int(partition[-1]), value, timestamp=1234)
    with closing(KafkaSource(kafka.url(name), Options())) as reader:
        first = take(reader, 10, limit=3)
    with closing(KafkaSource(kafka.url(name), Options(), cursor=first[-1].cursors["kafka"])) as reader:
        rest = take(reader, 30 - len(records(first)))
    assert max(map(len, first)) <= 3
    assert sorted(records(first + rest), key=lambda each: each[0]) == sent
    assert {stamp for chunk in rest for part in chunk.parts for stamp in part.stamps} == {1_234_000}


def test_the_lag_is_what_has_yet_to_be_read(kafka, name, monkeypatch):
    monkeypatch.setattr(source, "_LAG_SECONDS", 0)
    kafka.send(name, 0, *[b"{}"] * 10)
    with closing(KafkaSource(kafka.url(name), Options())) as reader:
        take(reader, 4, limit=1)
        assert reader.lag() == 6
        take(reader, 6, limit=1)
        assert reader.lag() == 0


def test_a_run_on_a_quiet_topic_keeps_its_heartbeat(kafka, name, redis_url):
    with running(kafka.url(name), "--redis", redis_url, "--name", name) as engine, redis.from_url(redis_url) as server:
        beats = set()

        def beaten():
            beats.add(pulse := server.get(Keys(name).engine))
            assert pulse or len(beats) == 1, "the heartbeat has lapsed"
            return len(beats - {None}) >= 3

        wait_until(beaten, engine)


def test_a_tombstone_deletes_its_key_and_a_blank_message_is_skipped(kafka, name):
    kafka.send(name, 0, b"", b" \n", None, key="é")
    kafka.send(name, 0, None)
    with closing(KafkaSource(kafka.url(name), Options.of(id_field="sku"))) as reader:
        (_, delete), (_, keyless) = records(take(reader, 2))
    assert delete == {"op": "delete", "sku": "é"}
    assert isinstance(keyless, Unreadable)


def test_a_tombstone_can_name_the_key_of_its_item(kafka, name):
    kafka.send(name, 0, None, key='{"shop": "s", "sku": 7, "other": 1}')
    with closing(KafkaSource(kafka.url(name), Options.of(id_field="sku", key_field="shop"))) as reader:
        ((_, delete),) = records(take(reader, 1))
    items = [{"op": "upsert", "sku": 7, "shop": shop, "vector": [1]} for shop in ("s", "t")]
    lookups = [{"op": "query", "shop": shop, "vector": [1]} for shop in ("s", "t")]
    results = nearflow.replay([*items, delete, *lookups], id_field="sku", key_field="shop")
    assert [len(each.neighbors) for each in results] == [0, 1]


def test_a_silent_partition_goes_idle_and_wakes(kafka, name):
    with closing(KafkaSource(kafka.url(name), Options.of(idle="300ms"))) as reader:
        active = reader.read(10, 0).active
        assert active == {f"kafka:{number}" for number in range(PARTITIONS)}
        while active:
            if (chunk := reader.read(10, 0.05)) is not None and chunk.active is not None:
                active = chunk.active
        kafka.send(name, 2, b"{}")
        assert take(reader, 1)[-1].active == {"kafka:2"}


def test_a_partition_that_appears_later_is_read_from_its_start(kafka, name, monkeypatch):
    # The mock cluster cannot grow a topic, so hide a partition from the first look.
    def without_the_last(self, client, connect=topic.Topic.connect):
        cluster = connect(self, client)
        del cluster.topics[name].partitions[PARTITIONS - 1]
        return cluster

    monkeypatch.setattr(topic.Topic, "connect", without_the_last)
    monkeypatch.setattr(source, "DISCOVERY_SECONDS", 0.1)
    kafka.send(name, PARTITIONS - 1, b"1")
    with closing(KafkaSource(kafka.url(name), Options())) as reader:
        assert records(take(reader, 1)) == [("kafka:3", b"1")]


def test_events_dropped_before_they_were_read_are_an_error(kafka, name):
    with closing(KafkaSource(kafka.url(name), Options())) as reader:
        cursor = reader.read(10, 0).cursors["kafka"]
    kafka.send(name, 1, *[b"x" * 500_000] * 20)  # The mock cluster keeps about 5 MB.
    with (
        closing(KafkaSource(kafka.url(name), Options(), cursor=cursor)) as reader,
        pytest.raises(NearflowError, match=r"partition 1 .* dropped before they were read.* --new-input"),
    ):
        take(reader, 1)
    with closing(KafkaSource(kafka.url(name), Options())) as reader:
        assert records(take(reader, 1))[0][0] == "kafka:1"
    with pytest.raises(NearflowError, match=f"was reading the topic {name}; --new-input"):
        KafkaSource(kafka.url("other"), Options(), cursor=cursor)


def test_a_broker_that_is_lost_is_reported_and_waited_for(caplog):
    cluster = Cluster()
    cluster.send("events", 0, b"1")
    with closing(KafkaSource(cluster.url("events"), Options())) as reader:
        take(reader, 1)
        cluster.producer.close()
        while "lost Kafka" not in caplog.text:
            assert not reader.read(10, 0.05)


@pytest.fixture
def broker_that_forbids_groups():
    """Only librdkafka's C interface can make its mock cluster answer with an error."""
    library, pointer, find_coordinator = ctypes.CDLL(cimpl.__file__), ctypes.c_void_p, 10
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = pointer
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    owner = pointer(library.rd_kafka_new(0, None, None, 0))
    cluster = pointer(library.rd_kafka_mock_cluster_new(owner, 1))
    errors = (ctypes.c_int * 1000)(*[KafkaError.GROUP_AUTHORIZATION_FAILED] * 1000)
    library.rd_kafka_mock_push_request_errors_array(cluster, find_coordinator, len(errors), errors)
    yield library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
    library.rd_kafka_mock_cluster_destroy(cluster)
    library.rd_kafka_destroy(owner)


def test_reading_needs_no_right_to_a_consumer_group(broker_that_forbids_groups):
    with closing(Producer({"bootstrap.servers": broker_that_forbids_groups})) as producer:
        producer.produce("events", b"1", partition=0)
    url = f"kafka://{broker_that_forbids_groups}/events"
    with closing(KafkaSource(url, Options.of(idle="1s"))) as reader:
        chunks = take(reader, 1)
        while chunks[-1] is None or chunks[-1].active != frozenset():
            chunks.append(reader.read(10, 0.1))
    assert records(filter(None, chunks)) == [("kafka:0", b"1")]


def test_a_missing_topic_is_not_made(kafka, monkeypatch):
    monkeypatch.setattr(topic, "CONNECT_SECONDS", 1)
    with pytest.raises(NearflowError, match=r"topic missing .*Unknown topic"):
        KafkaSource(f"kafka://{kafka.brokers}/missing", Options())


def test_an_unreachable_broker_is_one_line(monkeypatch, capfd):
    monkeypatch.setattr(topic, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(NearflowError, match=r"^cannot reach Kafka at 127.0.0.1:\d+: .*Connection refused"):
            KafkaSource(f"kafka://127.0.0.1:{unused.getsockname()[1]}/events", Options())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("setting", "cause"), [("no.such=1", "no.such"), ("auto.offset.reset=latest", "cannot change auto.offset.reset")]
)
def test_a_wrong_setting_is_wrong_usage(setting, cause, kafka):
    with pytest.raises(UsageError, match=cause):
        KafkaSource(kafka.url("events"), Options.of(kafka_option=setting))


def test_a_password_in_the_address_is_refused_and_not_shown(kafka):
    with pytest.raises(UsageError) as raised:
        KafkaSource(f"kafka://ann:hunter2@{kafka.brokers}/events", Options())
    assert "hunter2" not in str(raised.value)


def test_each_output_has_a_header_of_its_own(kafka, name):
    outputs = {
        "c/7/result": Result(7, "a", []),
        "c/7/alert/novel": Alert(7, "a", "novel", 1.0),
        "c/7/alert/watch/w%2F1": Alert(7, "a", "watch", 1.0, watch="w/1"),
        "c/7/update/w": Update(7, "w", []),
        "c/7/update/w/k": Update(7, "w", [], key="k"),
    }
    with closing(KafkaSink(kafka.url(name), Options(), "c")) as sink:
        sink.write(list(outputs.values()))
    assert {dict(m.headers())["nearflow-id"].decode(): decode(m.value()) for m in kafka.messages(name)} == outputs


def test_an_output_that_is_not_delivered_is_an_error():
    cluster = Cluster()
    with closing(KafkaSink(cluster.url("out"), Options.of(kafka_option="message.timeout.ms=300"), "c")) as sink:
        cluster.producer.close()
        with pytest.raises(NearflowError, match="cannot write to the Kafka topic out"):
            sink.write([Result(0, "a", [])])


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("message.max.bytes=1000", "too large.* max.message.bytes"), ("queue.buffering.max.kbytes=1", "seq 1 is larger")],
)
def test_an_output_that_can_never_fit_is_an_error_with_the_way_out(setting, cause, kafka, name):
    with (
        closing(KafkaSink(kafka.url(name), Options.of(kafka_option=setting), "c")) as sink,
        pytest.raises(NearflowError, match=cause),
    ):
        sink.write([Result(0, "a", []), Result(1, "a", [], vote="x" * 2000)])


def test_a_full_queue_is_waited_for(kafka, name):
    outputs = [Result(seq, "a", []) for seq in range(12)]
    with closing(KafkaSink(kafka.url(name), Options.of(kafka_option="queue.buffering.max.messages=5"), "c")) as sink:
        sink.write(outputs)
    assert [decode(message.value()) for message in kafka.messages(name)] == outputs


def test_replay_writes_to_a_topic(kafka, name, tmp_path):
    np.save(path := tmp_path / "a.npy", np.eye(5))
    assert main(["replay", str(path), "-o", kafka.url(name)]) == 0
    written = sorted((decode(message.value()) for message in kafka.messages(name)), key=lambda each: each.seq)
    assert written == list(nearflow.replay(path))


def timed_events(count):
    vectors = np.random.default_rng(3).normal(size=(count, 4)).tolist()
    return [{"id": f"e{n}", "time": n, "vector": vector} for n, vector in enumerate(vectors)]


def answers(outputs):
    return [(each.id, each.neighbors) for each in outputs]


def test_a_run_that_is_killed_merges_partitions_by_time_exactly_once(kafka, name, redis_url, tmp_path):
    events, output = timed_events(3000), tmp_path / "out.jsonl"
    for number in range(PARTITIONS):
        own = [*events[number::PARTITIONS], {"op": "tick", "time": 9000}]
        kafka.send(name, number, *map(json.dumps, own))
    settings = ("--redis", redis_url, "--name", name, "--max-delay", 5, "--window", 200, "--batch-size", 40)
    for lines in (300, 1500, len(events)):
        with running(kafka.url(name), "-o", output, "--record", tmp_path / "run.rec", *settings) as engine:
            wait_until(lambda lines=lines: line_count(output) >= lines, engine)
    written = list(map(decode, output.read_bytes().splitlines()))
    assert answers(written) == answers(nearflow.replay(events, window=200))
    assert list(nearflow.replay(tmp_path / "run.rec")) == written


def test_a_run_that_is_killed_delivers_every_output_at_least_once(kafka, name, redis_url):
    events, out = timed_events(1500), f"{name}-out"
    kafka.send(name, 0, *map(json.dumps, events))

    def delivered():
        time.sleep(0.05)
        return {(dict(message.headers())["nearflow-id"], message.value()) for message in kafka.messages(out)}

    for count in (100, 600, len(events)):
        with running(
            kafka.url(name), "-o", kafka.url(out), "--redis", redis_url, "--name", name, "--batch-size", 20
        ) as engine:
            wait_until(lambda count=count: len(delivered()) >= count, engine)
    written = sorted((decode(value) for _, value in delivered()), key=lambda each: each.seq)
    assert written == list(nearflow.replay(events))
