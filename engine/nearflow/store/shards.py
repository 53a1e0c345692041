"""The hashes of items. Each also holds a stamp: the id of the last commit that touched it."""

from collections.abc import Container, Iterator, Mapping
from itertools import chain

import msgspec
import redis

from nearflow.chunks import CHUNK_BYTES
from nearflow.store.checkpoint import Checkpoint, lost_writes
from nearflow.store.connection import Connection
from nearflow.store.patience import Patience
from nearflow.store.wire import Command, Wire

# Neither field is UTF-8, so no item has it.
STAMP = b"\xff\xffstamp"
# Set only by a hash's first write, so it is missing from one that was deleted and then written to again.
WHOLE = b"\xff\xffwhole"
STAMP_BYTES = 8
UNTOUCHED = bytes(STAMP_BYTES)

Edits = Mapping[bytes, bytes | None]

# ARGV: the stamp's field, the stamp expected, the new one, the count of fields to delete, those, then pairs to set.
_APPLY = """
local stamp = redis.call('HGET', KEYS[1], ARGV[1]) or ('\\0'):rep(#ARGV[2])
if stamp == ARGV[3] then return 1 end
if stamp ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
local last = 4 + ARGV[4]
for i = 5, last, 2000 do redis.call('HDEL', KEYS[1], unpack(ARGV, i, math.min(i + 1999, last))) end
for i = last + 1, #ARGV, 2000 do redis.call('HSET', KEYS[1], unpack(ARGV, i, math.min(i + 1999, #ARGV))) end
return 1
"""
_APPLY_WITH_ROOM = "#!lua" + _APPLY
_APPLY_ANYWAY = "#!lua flags=allow-oom" + _APPLY


class Writes(msgspec.Struct, array_like=True):
    """One commit's edits to the shards, with the stamp that each had before."""

    commit: bytes = b""
    items: dict[int, dict[bytes, bytes | None]] = {}
    before: dict[int, bytes] = {}

    @classmethod
    def pending_in(cls, checkpoint: Checkpoint) -> "Writes":
        packed = checkpoint.pending.get("shards")
        return msgspec.msgpack.decode(packed, type=cls) if packed else cls()


def stamps_in(checkpoint: Checkpoint, shards: int) -> list[bytes]:
    packed = checkpoint.control.get("stamps", UNTOUCHED * shards)
    return [packed[at : at + STAMP_BYTES] for at in range(0, len(packed), STAMP_BYTES)]


def split(edits: Edits) -> tuple[list[bytes], list[bytes]]:
    """The fields to delete; and the fields to set, each followed by its value."""
    deleted = [field for field, value in edits.items() if value is None]
    kept = [pair for pair in edits.items() if pair[1] is not None] if deleted else edits.items()
    return deleted, list(chain.from_iterable(kept))  # type: ignore[arg-type]  # None was left out.


def edit(key: str, edits: Edits, *more: bytes) -> list[Command]:
    """The commands that edit a hash; `more` is further fields and values."""
    deleted, stored = split(edits)
    commands: list[Command] = [("HDEL", key, *deleted)] if deleted else []
    if stored or more:
        commands.append(("HSET", key, *stored, *more))
    return commands


class ScatteredShards:
    """Shards that the commit's transaction cannot reach, as on a Cluster. Each takes its edits by compare-and-set."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._wires: dict[redis.Redis, Wire] = {}

    def apply(self, writes: Writes, *, when_full: bool = False) -> int | None:
        """Safe to repeat. Returns a shard whose stamp is neither the one before nor this commit's, if there is one."""
        by_node: dict[redis.Redis, dict[int, Command]] = {}
        for shard, edits in writes.items.items():
            key, (deleted, stored) = self._connection.keys.shard(shard), split(edits)
            script = _APPLY_WITH_ROOM if stored and not when_full else _APPLY_ANYWAY
            command = ("EVAL", script, 1, key, STAMP, writes.before[shard], writes.commit, len(deleted))
            by_node.setdefault(self._connection.node(key), {})[shard] = (*command, *deleted, *stored)
        try:
            for node, commands in by_node.items():
                if node not in self._wires:
                    self._wires[node] = Wire(node)
                self._wires[node].send(list(commands.values()))
            applied = {
                shard: reply
                for node, commands in by_node.items()
                for shard, reply in zip(commands, self._wires[node].receive(len(commands)), strict=True)
            }
        except BaseException:
            self.close()
            raise
        return next((shard for shard, reply in applied.items() if not reply), None)

    def close(self) -> None:
        while self._wires:
            self._wires.popitem()[1].close()


def pages(patience: Patience, key: str) -> Iterator[dict[bytes, bytes]]:
    """A hash in pieces of about `CHUNK_BYTES`, in which a field may come twice."""
    connection = patience.connection
    cursor, count = 0, 256

    def scan() -> dict[bytes, bytes]:
        nonlocal cursor
        # A cursor means nothing to a server that has restarted, so after a fault the scan starts again.
        at, cursor = cursor, 0
        cursor, page = connection.node(key).hscan(key, at, count=count)
        return page  # type: ignore[return-value]  # Replies are bytes.

    while True:
        page = patience(scan)
        if page:
            count = min(max(CHUNK_BYTES * len(page) // (1 + sum(map(len, page.values()))), 16), 16_384)
            yield page
        if not cursor:
            return


def items_of(patience: Patience, shard: int, expected: Container[bytes]) -> Iterator[dict[bytes, bytes]]:
    """A shard's items. By the time that they have been read, its stamp must be among those expected."""
    stamp, whole = UNTOUCHED, False
    for page in pages(patience, patience.connection.keys.shard(shard)):
        stamp = page.pop(STAMP, stamp)
        whole |= page.pop(WHOLE, None) is not None
        yield page
    if stamp not in expected or whole == (stamp == UNTOUCHED):
        raise mismatch(patience.connection, shard)


def state_of(patience: Patience) -> Iterator[dict[bytes, bytes]]:
    whole = False
    for page in pages(patience, patience.connection.keys.state):
        whole |= page.pop(WHOLE, None) is not None
        yield page
    if not whole:
        raise lost_writes(patience.connection, f"the key {patience.connection.keys.state} was deleted")


def mismatch(connection: Connection, shard: int) -> Exception:
    return lost_writes(connection, f"shard {shard} and the checkpoint do not agree")
