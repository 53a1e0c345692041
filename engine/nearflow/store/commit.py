"""The commit protocol.

A commit is one transaction in the collection's slot: outputs, replies, state and checkpoint. On a standalone server it
edits the shards too. On a Cluster it stores their edits as *pending*, and they are applied next. Whatever else must
follow a commit, such as writing a file, rides in *pending* as well. The next commit replaces *pending*, so the caller
must have finished with it by then.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import redis

from nearflow import outputs
from nearflow.answers import Changes
from nearflow.chunks import CHUNK_BYTES, Request, Snapshot
from nearflow.errors import NearflowError
from nearflow.store import journal, shards, trimming
from nearflow.store.checkpoint import Checkpoint, in_parts
from nearflow.store.fence import Fence
from nearflow.store.keys import cursor_field
from nearflow.store.patience import Patience
from nearflow.store.transaction import Transactions
from nearflow.store.wire import Command

REPLY_MILLISECONDS = 600_000
# How far past `maxmemory` a commit that frees memory may take the server, as a share of it.
_OVERSHOOT = 0.1
_TRIM_AFTER = 1000
# Redis refuses a stream entry past 1 GiB, whatever its settings, and would run the rest of the transaction.
_ENTRY_BYTES = 2**30 - 2**10


@dataclass(slots=True)
class Commit:
    changes: Changes = field(default_factory=Changes)
    control: dict[str, bytes | None] = field(default_factory=dict)  # Edits to the checkpoint.
    pending: dict[str, bytes] = field(default_factory=dict)
    streamed: Sequence[outputs.Output] = ()  # For the Redis streams.
    replies: list[tuple[Request, outputs.Reply]] = field(default_factory=list)
    events: int = 0


class Committer:
    """The one writer of a collection. `checkpoint` must have been read after `fence` was taken."""

    def __init__(self, patience: Patience, fence: Fence, checkpoint: Checkpoint, shard_count: int, retain: int) -> None:
        self._patience, self._fence, self._retain = patience, fence, retain
        self._connection, self._keys = patience.connection, patience.connection.keys
        self._transactions = Transactions(fence, checkpoint.commit)
        self._scattered = shards.ScatteredShards(self._connection)
        self._stamps = shards.stamps_in(checkpoint, shard_count)
        self._streams = {kind: self._keys.of(stream) for kind, stream in outputs.STREAMS.items()}
        self._untrimmed = 0
        # An earlier engine committed these, so they must land even on a full server.
        self._apply(shards.Writes.pending_in(checkpoint), when_full=True)

    def commit(self, commit: Commit) -> None:
        """Make a commit durable, exactly once, however often the connection fails."""
        items = commit.changes.items
        writes = shards.Writes(os.urandom(shards.STAMP_BYTES), items, {shard: self._stamps[shard] for shard in items})
        if not self._transactions.last:
            commit.changes.state[shards.WHOLE] = b""
        for shard in items:
            if self._stamps[shard] == shards.UNTOUCHED:
                items[shard][shards.WHOLE] = b""
            self._stamps[shard] = writes.commit
        self._record(commit, writes)
        if self._connection.cluster:
            self._apply(writes)

    def snapshots(self) -> Iterator[Snapshot]:
        """All that is stored, in pieces. Read it before committing any change."""
        state = {field: value for page in shards.state_of(self._patience) for field, value in page.items()}
        items: dict[bytes, bytes] = {}
        size = 0
        for shard, stamp in enumerate(self._stamps):
            for page in self._items_of(shard, stamp):
                items.update(page)
                size += sum(map(len, page.values()))
                if size > CHUNK_BYTES // 2:
                    yield Snapshot(state, items)
                    state, items, size = {}, {}, 0
        if state or items:
            yield Snapshot(state, items)

    def close(self) -> None:
        self._transactions.close()
        self._scattered.close()

    def _record(self, commit: Commit, writes: shards.Writes) -> None:
        commands = [*self._outputs(commit), *self._stored(commit, writes), *self._trim(commit)]

        def build(exporting: bool) -> list[Command]:
            if not exporting:
                return commands
            return commands + journal.add(
                self._keys, journal.Entry(self._transactions.last, writes, commit.changes.state)
            )

        def attempt() -> None:
            try:
                self._transactions.run(writes.commit, build)
            except redis.OutOfMemoryError:
                if not self._make_room(commit):
                    raise
                self._transactions.squeeze(writes.commit, build)

        self._patience(attempt)

    def _outputs(self, commit: Commit) -> list[Command]:
        streams, streamed = self._streams, commit.streamed
        texts = list(map(outputs.encode, streamed))
        if max(map(len, texts), default=0) > _ENTRY_BYTES:
            streamed = [
                _too_large(each.seq) if len(text) > _ENTRY_BYTES else each
                for each, text in zip(streamed, texts, strict=True)
            ]
            texts = list(map(outputs.encode, streamed))
        commands: list[Command] = [
            (b"XADD", streams[type(each)], b"*", b"json", text) for each, text in zip(streamed, texts, strict=True)
        ]
        for request, reply in commit.replies:
            mailbox, text = self._keys.reply(request.mailbox), outputs.encode(reply)
            if len(text) > _ENTRY_BYTES:
                text = outputs.encode(outputs.Reply([_too_large(reply.first_seq)], reply.first_seq, reply.waiting))
            commands.append(("XADD", mailbox, "*", "id", request.id, "json", text))
            commands.append(("PEXPIRE", mailbox, REPLY_MILLISECONDS))
        return commands

    def _stored(self, commit: Commit, writes: shards.Writes) -> list[Command]:
        keys, pending = self._keys, commit.pending
        commands: list[Command] = [("UNLINK", keys.pending), *shards.edit(keys.state, commit.changes.state)]
        if not self._connection.cluster:
            for shard, edits in writes.items.items():
                commands += shards.edit(keys.shard(shard), edits, shards.STAMP, writes.commit)
        elif writes.items:
            pending = pending | {"shards": msgspec.msgpack.encode(writes)}
        stamps = {"stamps": b"".join(self._stamps)} if writes.items else {}
        control = commit.control | stamps | {"commit": writes.commit}
        return (
            commands
            + shards.edit(keys.pending, _encoded(in_parts(pending)))
            + shards.edit(keys.control, _encoded(control))
        )

    def _trim(self, commit: Commit) -> list[Command]:
        """Not in every small commit, where it would show in a lookup's latency. The heartbeat trims the rest."""
        self._untrimmed += len(commit.streamed) + commit.events * (cursor_field("stream") in commit.control)
        if self._untrimmed <= min(self._retain // 100, _TRIM_AFTER):
            return []
        self._untrimmed = 0
        return [trimming.trim(self._keys, self._retain, trimming.INPUT_BYTES)]

    def _make_room(self, commit: Commit) -> bool:
        """Drop committed input, and tell whether this commit may go past `maxmemory`.

        One that drains the input stream or stores no item may, a little: else a full server could never be emptied.
        """
        trimming.trim_now(self._connection, self._retain, 0)
        memory = self._connection.node(self._keys.control).info("memory")
        used = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
        drains = cursor_field("stream") in commit.control
        stores = any(value is not None for edits in commit.changes.items.values() for value in edits.values())
        limit = memory["maxmemory"]
        return (drains or not stores) and bool(used <= limit + max(limit * _OVERSHOOT, 2 * CHUNK_BYTES))

    def _apply(self, writes: shards.Writes, *, when_full: bool = False) -> None:
        shard = self._patience(lambda: self._scattered.apply(writes, when_full=when_full))
        if shard is not None:
            self._check_fence()
            raise shards.mismatch(self._connection, shard)

    def _items_of(self, shard: int, stamp: bytes) -> Iterator[dict[bytes, bytes]]:
        try:
            yield from shards.items_of(self._patience, shard, [stamp])
        except NearflowError:
            self._check_fence()
            raise

    def _check_fence(self) -> None:
        """A successor's writes look like a mismatch too."""
        self._fence.check(self._patience(lambda: Checkpoint.read(self._connection, pending=False)).control.get("fence"))


def _too_large(seq: int) -> outputs.Rejected:
    error = "this was processed, but its answer is past the limit of 1 GiB on a Redis entry; include less, or lower k"
    return outputs.Rejected(seq, f"#{seq}", error, "")


def _encoded(fields: Mapping[str, bytes | None]) -> shards.Edits:
    return {name.encode(): value for name, value in fields.items()}
