"""The bytes that a collection keeps: its items, and the fields of its state. Stored data must keep opening."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from nearflow.stream.events import NO_TIME, Event
from nearflow.stream.watermark import Marks

T = TypeVar("T")
encode_item = msgspec.msgpack.Encoder().encode
# State is JSON, since a filter or a time may hold an integer too large for MessagePack.
encode = msgspec.json.Encoder().encode


class Item(Struct, array_like=True, gc=False):
    born: int
    write: int  # How many writes its key had before it.
    time: int
    expires: int
    vector: bytes
    attrs: bytes | None


decode_item = msgspec.msgpack.Decoder(Item).decode


def field_of(key: str | None, id: str) -> bytes:
    """An item's field in its shard's hash: the key's length, a colon, the key and the id."""
    return (f":{id}" if key is None else f"{len(key)}:{key}{id}").encode()


def names_of(item_field: bytes) -> tuple[str | None, str]:
    length, _, rest = item_field.decode().partition(":")
    return (rest[: int(length)], rest[int(length) :]) if length else (None, rest)


def shard_of(item_field: bytes, shards: int) -> int:
    return xxh3_64_intdigest(item_field) % shards


class Counters(Struct, omit_defaults=True):
    seq: int = 0
    position: int = 0
    clock: int = NO_TIME
    dim: int | None = None
    marks: Marks = field(default_factory=Marks)


class StoredWatch(Struct):
    born: int
    event: Event


class Section(Generic[T]):
    """The state fields that start with one prefix, each holding one type."""

    def __init__(self, prefix: str, holds: type[T]) -> None:
        self.prefix, self.decode = f"{prefix}/".encode(), msgspec.json.Decoder(holds).decode

    def field(self, name: object = "", key: str | None = None) -> bytes:
        return self.prefix + field_of(key, str(name))

    def read(self, state: Mapping[bytes, bytes]) -> Iterator[tuple[str | None, str, T]]:
        """Each field's key, name and value."""
        for name, value in state.items():
            if name.startswith(self.prefix):
                yield *names_of(name.removeprefix(self.prefix)), self.decode(value)


COUNTERS = Section("counters", Counters)
WRITES = Section("writes", int)  # By key, under --window.
WAITING = Section("waiting", Event)  # By seq.
WATCHES = Section("watch", StoredWatch)  # By born.
SILENCES = Section("silent", int)  # By a watch's born: the end of its cooldown.
DISTANCES = Section("distances", list[float])  # By key and page, under --alert-quantile.


def counters_in(state: Mapping[bytes, bytes]) -> Counters:
    return next((each for _, _, each in COUNTERS.read(state)), Counters())


def watches_in(state: Mapping[bytes, bytes]) -> list[StoredWatch]:
    """In the order in which they were set."""
    return sorted((watch for _, _, watch in WATCHES.read(state)), key=lambda watch: watch.born)
