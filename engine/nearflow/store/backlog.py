"""How far the engine is behind its input stream."""

from typing import Any, NamedTuple

from nearflow.store.connection import Connection
from nearflow.store.keys import Keys, cursor_field
from nearflow.store.line import milliseconds_of
from nearflow.store.wire import Command

# XINFO's reply holds a whole entry, which may be megabytes: these scripts keep it on the server.
_TALLY = """#!lua flags=no-writes
if redis.call('EXISTS', KEYS[1]) == 0 then return {0, 0, '0-0'} end
local reply, info = redis.call('XINFO', 'STREAM', KEYS[1], 'FULL', 'COUNT', 1), {}
for i = 1, #reply, 2 do info[reply[i]] = reply[i + 1] end
return {info['entries-added'], info['entries-added'] - info['length'], info['last-generated-id']}
"""
_OLDEST_AFTER = """#!lua flags=no-writes
local oldest = redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', 1)[1]
return oldest and {oldest[1], redis.call('TIME')}
"""


class Cursor(NamedTuple):
    """The last entry read, and how many entries had been added up to it."""

    entry: bytes = b"0-0"
    read: int = 0

    @classmethod
    def decode(cls, text: bytes) -> "Cursor":
        entry, read = text.split()
        return cls(entry, int(read))

    def encode(self) -> bytes:
        return b"%s %d" % self


class StreamCounts(NamedTuple):
    """Entries ever added to the stream, those since removed, and the id of the latest."""

    added: int
    removed: int
    latest: bytes


def tally(keys: Keys) -> Command:
    """Its reply holds the fields of a `StreamCounts`."""
    return ("EVAL", _TALLY, 1, keys.events)


class Backlog(NamedTuple):
    """The entries that are not yet committed, and the age of the oldest."""

    entries: int = 0
    seconds: float = 0.0


def read(connection: Connection) -> Backlog:
    keys = connection.keys
    node: Any = connection.node(keys.events)
    committed = node.hget(keys.control, cursor_field("stream"))
    cursor = Cursor.decode(committed) if committed else Cursor()
    oldest = node.eval(_OLDEST_AFTER, 1, keys.events, cursor.entry)
    if not oldest:
        return Backlog()
    entry, (seconds, micros) = oldest
    now = int(seconds) + int(micros) / 1e6
    counts = StreamCounts(*node.execute_command(*tally(keys)))
    return Backlog(max(counts.added - max(cursor.read, counts.removed), 0), max(now - milliseconds_of(entry) / 1e3, 0))
