"""A consistent copy of a collection that an engine may be writing to.

The hashes are scanned while they change, and the commits made meanwhile are then applied over the scan, in order. A
field that none of them touched had one value throughout, and any other ends with its last.
"""

import contextlib
from collections.abc import Callable

from nearflow.answers import Standing
from nearflow.chunks import Snapshot
from nearflow.errors import NearflowError
from nearflow.store import shards
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.connection import Connection
from nearflow.store.journal import Entry, Journal
from nearflow.store.patience import Patience


def copy(connection: Connection, count: Callable[[int], object]) -> tuple[Snapshot, Standing]:
    """The whole collection as of one commit. `count` hears how many items have been read so far."""
    patience = Patience(connection)
    items: dict[bytes, bytes] = {}
    entries: list[Entry] = []
    with contextlib.closing(Journal(connection)) as journal:
        first = Checkpoint.read(connection)
        pending = shards.Writes.pending_in(first)
        for shard, stamp in enumerate(shards.stamps_in(first, first.options["shards"])):
            expected = {stamp, pending.before.get(shard, stamp), *(entry.writes.commit for entry in entries)}
            for page in shards.items_of(patience, shard, expected):
                items.update(page)
                entries += (latest := journal.take())
                expected.update(entry.writes.commit for entry in latest)
                count(len(items))
        state = shards.state_of(patience)
        last = Checkpoint.read(connection, pending=False)
        entries = _between(first.commit, last.commit, entries + journal.take())
    for writes in (pending, *(entry.writes for entry in entries)):
        for edits in writes.items.values():
            _apply(items, edits)
    items.pop(shards.WHOLE, None)
    for entry in entries:
        _apply(state, entry.state)
    return Snapshot(state, items), last.standing


def _between(first: bytes, last: bytes, entries: list[Entry]) -> list[Entry]:
    """The unbroken chain of commits after `first`, up to `last`."""
    following, chain = {entry.after: entry for entry in entries}, []
    while first != last:
        if first not in following:
            raise NearflowError("the collection was dropped during the export, or the export stalled; try again")
        chain.append(following[first])
        first = chain[-1].writes.commit
    return chain


def _apply(fields: dict[bytes, bytes], edits: shards.Edits) -> None:
    for field, value in edits.items():
        if value is None:
            fields.pop(field, None)
        else:
            fields[field] = value
