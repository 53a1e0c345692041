"""Events from a Kafka topic. Offsets live in the collection's checkpoint, not in a consumer group."""

import contextlib
import itertools
import math
import threading
import time
from collections import deque
from typing import Any

import msgspec

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Chunk, Part, Record, Unreadable
from nearflow.connectors.kafka.topic import CONNECT_SECONDS, Topic
from nearflow.errors import NearflowError
from nearflow.formats.reader import too_long, unreadable
from nearflow.options import Options

DISCOVERY_SECONDS = 2.0
_LAG_SECONDS = 0.1

_DEFAULTS = {
    "group.id": "nearflow",  # The client insists on one. It is never joined.
    "queued.max.messages.kbytes": "32768",
    "fetch.queue.backoff.ms": "10",  # At librdkafka's one second, a full queue runs dry before the next fetch.
    "fetch.wait.max.ms": "100",
}
_FIXED = {
    "enable.auto.commit": "false",
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": "true",
}


class _Cursor(msgspec.Struct):
    cluster: str | None
    topic: str
    offsets: dict[int, int]  # The next one to read in each partition.


class KafkaSource:
    def __init__(self, url: str, options: Options, *, cursor: bytes | None = None) -> None:
        self._topic = Topic(url, options)
        self._options = options
        self._consumer = self._topic.client(self._topic.library.Consumer, _DEFAULTS, _FIXED)
        try:
            cluster = self._topic.connect(self._consumer)
            self._partitions = set(cluster.topics[self._topic.name].partitions)
            self._cursor = self._resumed(cursor, cluster.cluster_id) if cursor else self._earliest(cluster.cluster_id)
        except BaseException:
            self._consumer.close()
            raise
        self._assigned: set[int] = set()
        self._messages: deque[Any] = deque()
        self._quiet_since: dict[int, float] = {}  # Only partitions that have been read to their end.
        self._told: tuple[bytes | None, frozenset[str] | None] = (cursor, None)
        self._lag, self._lag_at = 0, -math.inf
        self._closed = threading.Event()
        self._discovery = threading.Thread(target=self._discover, name="nearflow-kafka", daemon=True)
        self._discovery.start()

    def read(self, limit: int, wait: float) -> Chunk | None:
        self._assign()
        # `consume` alone would wait for a full batch.
        if not self._messages and (first := self._consumer.poll(wait)) is not None:
            self._messages.append(first)
        if 0 < len(self._messages) < limit:
            self._messages.extend(self._consumer.consume(min(limit - len(self._messages), 10**6), 0))
        taken = self._take(limit)
        if time.monotonic() > self._lag_at + _LAG_SECONDS:
            self._note_lag()
        parts = [self._part(number, list(run)) for number, run in itertools.groupby(taken, lambda m: m.partition())]
        cursor, active = msgspec.json.encode(self._cursor), self._active() | {part.partition for part in parts}
        if not parts and (cursor, active) == self._told:
            return None
        changed, self._told = active != self._told[1], (cursor, active)
        return Chunk(parts, {"kafka": cursor}, active if changed else None)

    def lag(self) -> int:
        """How many messages were yet to be read at a recent read. Any thread may ask."""
        return self._lag

    def progress(self) -> None:
        """A topic has no end."""

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._discovery.join(1)
            self._consumer.close()

    def _note_lag(self) -> None:
        """On the reading thread: a consumer takes one call at a time, and another thread may never get its turn."""
        place, name = self._topic.library.TopicPartition, self._topic.name
        with contextlib.suppress(self._topic.library.KafkaException):
            self._lag = sum(
                max(0, self._consumer.get_watermark_offsets(place(name, number), cached=True)[1] - offset)
                for number, offset in self._cursor.offsets.items()
            )
        self._lag_at = time.monotonic()

    def _resumed(self, stored: bytes, cluster: str | None) -> _Cursor:
        cursor = msgspec.json.decode(stored, type=_Cursor)
        if cursor.topic != self._topic.name:
            was = f"the topic {cursor.topic}"
        elif cursor.cluster != cluster:
            was = f"another Kafka cluster ({cursor.cluster})"
        elif not cursor.offsets.keys() <= self._partitions:
            was = "a topic of this name that had more partitions"
        else:
            return cursor
        raise NearflowError(f"this collection was reading {was}; --new-input reads {self._topic.name} from its start")

    def _earliest(self, cluster: str | None) -> _Cursor:
        """Where each partition starts now. Kept even for a silent one, so that what is dropped later is noticed."""
        kafka = self._topic.library
        starts = [kafka.TopicPartition(self._topic.name, number, kafka.OFFSET_BEGINNING) for number in self._partitions]
        try:
            found = self._consumer.offsets_for_times(starts, timeout=CONNECT_SECONDS)
        except kafka.KafkaException as fault:
            raise self._topic.failure("cannot read", fault.args[0]) from None
        if error := next((start.error for start in found if start.error), None):
            raise self._topic.failure("cannot read", error)
        return _Cursor(cluster, self._topic.name, {start.partition: start.offset for start in found})

    def _discover(self) -> None:
        """Look for new partitions. It has a client of its own, since a request would queue behind waiting fetches."""
        kafka, name = self._topic.library, self._topic.name
        with contextlib.closing(self._topic.client(kafka.Consumer, _DEFAULTS, _FIXED)) as client:
            while not self._closed.wait(DISCOVERY_SECONDS):
                with contextlib.suppress(kafka.KafkaException):
                    client.poll(0)
                    topic = client.list_topics(name, timeout=CONNECT_SECONDS).topics[name]
                    self._partitions = self._partitions | set(topic.partitions)
                    self._topic.answered()

    def _assign(self) -> None:
        if new := self._partitions - self._assigned:
            place, offsets = self._topic.library.TopicPartition, self._cursor.offsets
            self._consumer.incremental_assign([place(self._topic.name, n, offsets.setdefault(n, 0)) for n in new])
            self._assigned |= new

    def _take(self, limit: int) -> list[Any]:
        """The next messages that hold an event. The cursor moves past them, and past all that lies between."""
        taken: list[Any] = []
        size = 0
        while self._messages and len(taken) < limit and size < CHUNK_BYTES:
            message = self._messages[0]
            if (error := message.error()) is None:
                self._cursor.offsets[message.partition()] = message.offset() + 1
                self._quiet_since.pop(message.partition(), None)
                if (value := message.value()) is None or (value and not value.isspace()):
                    taken.append(message)
                    size += len(message)
            elif error.code() == self._topic.library.KafkaError._PARTITION_EOF:
                # The end lies past transaction markers and aborted messages, which a consumer is never shown.
                self._cursor.offsets[message.partition()] = message.offset()
                self._quiet_since.setdefault(message.partition(), time.monotonic())
            elif error.code() == self._topic.library.KafkaError.GROUP_AUTHORIZATION_FAILED:
                pass  # The client looks for its group's coordinator, though it never needs one.
            elif taken:
                break
            else:
                raise self._failure(message)
            self._messages.popleft()
        return taken

    def _failure(self, message: Any) -> NearflowError:
        if message.error().code() != self._topic.library.KafkaError._AUTO_OFFSET_RESET:
            return self._topic.failure("cannot read", message.error())
        return NearflowError(
            f"partition {message.partition()} of the Kafka topic {self._topic.name} no longer has offset "
            f"{self._cursor.offsets[message.partition()]}: events were dropped before they were read, or the topic "
            "was replaced; --new-input reads what it has now from the start"
        )

    def _part(self, partition: int, messages: list[Any]) -> Part:
        now = time.time_ns() // 1000
        stamps = [stamp * 1000 if (stamp := message.timestamp()[1]) >= 0 else now for message in messages]
        return Part([self._record(each) for each in messages], partition=_name(partition), stamps=stamps, read_at=now)

    def _record(self, message: Any) -> Record:
        value: bytes | None = message.value()
        if value is None:
            return _deletion(message.key(), self._options)
        return value if len(value) <= limits.LINE_BYTES else too_long(value, "message")

    def _active(self) -> frozenset[str]:
        idle_if_before = time.monotonic() - self._options.idle.total_seconds()
        idle = {number for number, since in self._quiet_since.items() if since <= idle_if_before}
        return frozenset(map(_name, self._assigned - idle))


def _deletion(key: bytes | None, options: Options) -> Record:
    """What a tombstone means. Its message key is the id, or a JSON object with the item's id and key."""
    if not key:
        return Unreadable("a tombstone needs a message key: the id to delete", "")
    with contextlib.suppress(ValueError, RecursionError):
        if options.id_field in (fields := msgspec.json.decode(key, type=dict)):
            return {"op": "delete"} | {name: fields.get(name) for name in (options.id_field, options.key_field)}
    try:
        return {"op": "delete", options.id_field: key.decode()}
    except UnicodeDecodeError:
        return unreadable("a tombstone's key must be UTF-8 text: the id to delete", key)


def _name(partition: int) -> str:
    return f"kafka:{partition}"
