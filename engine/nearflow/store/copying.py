"""A consistent copy of a collection that an engine may be writing to.

The hashes are scanned while they change, and the commits made meanwhile are applied over the scan, in order. A field
that none of them touched had one value throughout, and any other ends with its last.
"""

import contextlib
from collections import ChainMap
from collections.abc import Callable

from nearflow.errors import NearflowError
from nearflow.store import shards
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.connection import Connection
from nearflow.store.disk_hash import DiskHash
from nearflow.store.journal import Journal
from nearflow.store.patience import Patience


def copy(connection: Connection, items: DiskHash, state: DiskHash, count: Callable[[int], object]) -> Checkpoint:
    """Copy the collection as of one commit, and return its checkpoint. `count` hears how many items have been read."""
    patience, read = Patience(connection), 0
    with contextlib.closing(Journal(connection)) as journal:
        first = Checkpoint.read(connection)
        pending = shards.Writes.pending_in(first)
        commits = _Commits(journal, first.commit, items, state)
        commits.apply(pending)
        for shard, stamp in enumerate(shards.stamps_in(first, first.options["shards"])):
            expected = ChainMap(dict.fromkeys([stamp, pending.before.get(shard, stamp)]), commits.applied)
            for page in shards.items_of(patience, shard, expected):
                items.fill(page)
                commits.catch_up()
                count(read := read + len(page))
        for page in shards.state_of(patience):
            state.fill(page)
            commits.catch_up()
        last = Checkpoint.read(connection, pending=False)
        commits.catch_up(until=last.commit)
    if commits.at != last.commit:
        raise NearflowError("the collection was dropped during the export, or the export stalled; try again")
    items.edit({shards.WHOLE: None})
    return last


class _Commits:
    """Applies the unbroken chain of commits that follow one."""

    def __init__(self, journal: Journal, at: bytes, items: DiskHash, state: DiskHash) -> None:
        self._journal, self._items, self._state = journal, items, state
        self.at = at
        self.applied: dict[bytes, None] = {}

    def apply(self, writes: shards.Writes) -> None:
        for edits in writes.items.values():
            self._items.edit(edits)

    def catch_up(self, until: bytes | None = None) -> None:
        for entry in self._journal.take():
            if entry.after == self.at != until:
                self.apply(entry.writes)
                self._state.edit(entry.state)
                self.at = entry.writes.commit
                self.applied[self.at] = None
