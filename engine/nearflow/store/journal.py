"""What each commit changes during an export, which makes the export consistent without holding up the engine."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from nearflow.errors import NearflowError
from nearflow.store.connection import Connection
from nearflow.store.keys import Keys
from nearflow.store.shards import Writes
from nearflow.store.wire import Command

_LEASE_SECONDS = 20
_TAKEN = 8  # Entries in a round trip: few enough to hold, and more than the engine commits in one.

_LEASE = """#!lua flags=allow-oom
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if not holder then redis.call('UNLINK', KEYS[2]) end
return redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) and 1
"""
_RELEASE = """#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('UNLINK', KEYS[1], KEYS[2]) end
"""


class Entry(msgspec.Struct, array_like=True):
    after: bytes  # The commit before.
    writes: Writes
    state: dict[bytes, bytes | None]


def add(keys: Keys, entry: Entry) -> list[Command]:
    return [("RPUSH", keys.journal, msgspec.msgpack.encode(entry)), ("EXPIRE", keys.journal, 2 * _LEASE_SECONDS)]


class Journal:
    """The reading end. One export holds it at a time, by a lease that lapses if that export dies."""

    def __init__(self, connection: Connection) -> None:
        self._keys, self._node = connection.keys, connection.node(connection.keys.journal)
        self._token = secrets.token_hex(12)
        while not self._lease():
            time.sleep(0.1)
        self._leased_at = time.monotonic()

    def take(self) -> Iterator[Entry]:
        """The entries so far, in order. Call it often: it also renews the lease."""
        self._renew()
        for _ in range(0, self._node.llen(self._keys.journal), _TAKEN):
            packed: Any = self._node.lpop(self._keys.journal, _TAKEN)
            yield from (msgspec.msgpack.decode(each, type=Entry) for each in packed or ())
            self._renew()

    def close(self) -> None:
        self._node.eval(_RELEASE, 2, self._keys.exporting, self._keys.journal, self._token)

    def _renew(self) -> None:
        """Seldom, since each renewal makes the engine send one commit twice."""
        if time.monotonic() - self._leased_at > _LEASE_SECONDS / 4:
            if not self._lease():
                raise NearflowError("this export stalled, and another took its place; try again")
            self._leased_at = time.monotonic()

    def _lease(self) -> bool:
        return bool(self._node.eval(_LEASE, 2, self._keys.exporting, self._keys.journal, self._token, _LEASE_SECONDS))
