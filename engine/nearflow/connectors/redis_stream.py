"""Events from the collection's Redis stream."""

import math
import time
from collections.abc import Sequence

import redis

from nearflow.chunks import CHUNK_BYTES, Chunk, Part
from nearflow.connectors.stream_entries import PARTITION, EntryReader
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.store import backlog, inbox
from nearflow.store.backlog import Cursor, StreamCounts
from nearflow.store.connection import Connection
from nearflow.store.line import Entry, Line, entries_of
from nearflow.store.wire import Command

# Redis bounds a read by entries, not bytes. A page has as many as fit a chunk at the size last seen, and at most this.
_PAGE = 256
_BLOCK_SECONDS = 5
_DEAD_SECONDS = 60
# A reply that lay unread for longer than this holds only the first of the entries that have come since.
_STALE_SECONDS = 0.002


class RedisStreamSource:
    """A `Source` that keeps one blocking read outstanding on its own socket, so that polling it costs no round trip.

    A connection error passes through and loses nothing: the next `read` reconnects.
    """

    def __init__(self, connection: Connection, options: Options, *, cursor: bytes | None = None) -> None:
        self._keys = connection.keys
        self._line = Line(connection)
        self._reader = EntryReader(options)
        self._activity = _Activity(options)
        self._cursor = Cursor.decode(cursor) if cursor else Cursor()  # Of the last entry fetched.
        self._checks_gap = cursor is not None and not options.new_input
        self._held: list[Entry] = []  # Fetched, and not yet in a chunk.
        self._page = 8
        self._more = True  # Entries may be there already, so the next read need not block.
        self._asked_at: float | None = None
        self._polled_at = -math.inf

    def read(self, limit: int, wait: float) -> Chunk | None:
        try:
            self._fill(limit, wait)
        except BaseException:
            self.close()
            raise
        entries = self._take(limit)
        parts = list(self._reader.parts(entries, time.time_ns() // 1000))
        active = self._activity.after(parts)
        if not entries:
            return None if active is None else Chunk(active=active)
        cursor = Cursor(entries[-1][0], self._cursor.read - len(self._held))
        return Chunk(parts, {PARTITION: cursor.encode()}, active)

    def close(self) -> None:
        self._line.close()
        self._asked_at = None

    def _fill(self, limit: int, wait: float) -> None:
        self._top_up(limit)
        if not self._held:
            self._poll(wait)
            self._top_up(limit)

    def _top_up(self, limit: int) -> None:
        while self._more and self._fitting(limit) == len(self._held) < limit:
            self._ask(block=False)
            self._receive()

    def _poll(self, wait: float) -> None:
        now = time.monotonic()
        stale = self._asked_at is not None and now - self._polled_at > _STALE_SECONDS and self._line.ready(0)
        asked_at = self._asked_at or self._ask(block=True)
        if self._line.ready(wait):
            self._receive()
            self._more |= stale
        elif now - asked_at > _DEAD_SECONDS:
            raise redis.TimeoutError("the server stopped answering")
        self._polled_at = time.monotonic()

    def _ask(self, *, block: bool) -> float:
        blocking: Command = ("BLOCK", _BLOCK_SECONDS * 1000) if block else ()
        read = ("XREAD", "COUNT", self._page, *blocking, "STREAMS", self._keys.events, self._cursor.entry)
        self._line.send([read, backlog.tally(self._keys)])
        self._asked_at = time.monotonic()
        return self._asked_at

    def _receive(self) -> None:
        entries = entries_of(self._line.receive())
        tally = StreamCounts(*self._line.receive())
        self._asked_at = None
        self._more = len(entries) == self._page
        self._advance(entries, tally)
        if entries:
            self._held += entries
            self._page = max(1, min(_PAGE, CHUNK_BYTES // max(map(_size, entries))))

    def _advance(self, entries: Sequence[Entry], tally: StreamCounts) -> None:
        last, read = self._cursor
        if not tally.removed <= read <= tally.added:
            if self._checks_gap:
                raise NearflowError(self._gap(tally))
            read = tally.removed
        self._checks_gap |= bool(entries)
        last = entries[-1][0] if entries else last
        self._cursor = Cursor(last, tally.added if last == tally.latest else read + len(entries))

    def _gap(self, tally: StreamCounts) -> str:
        lost = tally.removed - self._cursor.read
        what = f"lost {lost:,} entries before the engine read them" if lost > 0 else "was deleted"
        return f"the stream {self._keys.events} {what}; --new-input goes on with what is left"

    def _take(self, limit: int) -> list[Entry]:
        count = self._fitting(limit)
        taken, self._held = self._held[:count], self._held[count:]
        return taken

    def _fitting(self, limit: int) -> int:
        """How many of the held entries make a chunk. The first always does."""
        events = size = 0
        for count, entry in enumerate(self._held):
            events += inbox.events_in(entry[1])
            size += _size(entry)
            if count and (events > limit or size > CHUNK_BYTES):
                return count
        return len(self._held)


def _size(entry: Entry) -> int:
    return 1 + sum(map(len, entry[1]))


class _Activity:
    """Whether the stream holds the watermark back. Lookups have no time, so they do not keep it from going idle."""

    def __init__(self, options: Options) -> None:
        self._matters = options.max_delay is not None
        self._idle = options.idle.total_seconds()
        self._stamped = options.clock == "arrival"
        self._time_field = options.time_field
        self._quoted = inbox.as_json(options.time_field)
        self._heard_at = time.monotonic()
        self._active: bool | None = None

    def after(self, parts: Sequence[Part]) -> frozenset[str] | None:
        """The chunk's `active`: None unless it changes."""
        if not self._matters:
            return None
        now = time.monotonic()
        if any(map(self._timed, parts)):
            self._heard_at = now
        was, self._active = self._active, now - self._heard_at <= self._idle
        return None if was == self._active else frozenset([PARTITION] if self._active else [])

    def _timed(self, part: Part) -> bool:
        return (
            self._stamped
            or self._time_field in (part.columns or ())
            or any(isinstance(record, bytes) and self._quoted in record for record in part.records or ())
        )
