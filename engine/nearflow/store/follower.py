"""Following a collection's output streams."""

import heapq
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import redis

from nearflow import outputs
from nearflow.errors import NearflowError, UsageError
from nearflow.outputs import Output
from nearflow.store.connection import Connection
from nearflow.store.patience import Patience

T = TypeVar("T")

_PAGE = 256
_log = logging.getLogger("nearflow")


class Delivery(NamedTuple):
    stream: str  # The key.
    entry: bytes
    text: bytes
    output: Output


class Follower:
    """Reads some of the output streams, merged in the order of their events.

    A named consumer is a consumer group, which the engine never trims past. Its position moves only on `acknowledge`.
    A new one starts at the oldest entry; with no name, reading starts with each stream's `last` entries.
    """

    def __init__(self, connection: Connection, streams: Iterable[str], consumer: str | None, last: int = 0) -> None:
        if consumer is not None and not (isinstance(consumer, str) and consumer):
            raise UsageError("a consumer's name must be text that is not empty")
        self._connection = connection
        self._consumer = consumer
        self._client: Any = connection.client
        with connection.explained():
            keys = map(connection.keys.of, streams)
            self._positions = {key: self._resumed(key) if consumer else self._before(key, last) for key in keys}
        self._unguarded = set() if consumer else set(self._positions)  # Those not yet warned of.

    def read(self, wait: float) -> list[Delivery]:
        """The next outputs; none if `wait` seconds pass without one."""
        block = max(1, round(wait * 1000)) if wait > 0 else None
        reply = self._patiently(lambda: self._client.xread(self._positions, count=_PAGE, block=block))
        found = {key.decode(): entries for key, entries in reply or ()}
        self._warn_of_gaps(found)
        pages = [[_delivery(key, *entry) for entry in found.get(key, ())] for key in self._positions]
        # Past the end of a full page, that stream may hold outputs that come before the others'.
        horizons = {(page[-1].stream, page[-1].entry) for page in pages if len(page) == _PAGE}
        merged = []
        for delivery in heapq.merge(*pages, key=lambda each: each.output.seq):
            merged.append(delivery)
            self._positions[delivery.stream] = delivery.entry
            if (delivery.stream, delivery.entry) in horizons:
                break
        return merged

    def acknowledge(self, handled: Sequence[Delivery]) -> None:
        """Have the named consumer resume after these."""
        if self._consumer:
            for key, entry in {each.stream: each.entry for each in handled}.items():
                self._patiently(self._client.xgroup_setid, key, self._consumer, entry)

    def _warn_of_gaps(self, keys: Iterable[str]) -> None:
        """Trimming starts at the oldest entry, so nothing was passed over if the last one read is still there."""
        for key in self._unguarded.intersection(keys):
            position = self._positions[key]
            if position != b"0-0" and not self._patiently(self._client.xrange, key, position, position):
                self._unguarded.remove(key)
                _log.warning("warning: %s was trimmed past this reader, which may miss outputs; name a consumer", key)

    def _resumed(self, key: str) -> bytes:
        try:
            self._client.xgroup_create(key, self._consumer, "0", mkstream=True)
        except redis.ResponseError as fault:
            if not str(fault).startswith("BUSYGROUP"):
                raise
        groups = {group["name"].decode(): group["last-delivered-id"] for group in self._client.xinfo_groups(key)}
        return bytes(groups[self._consumer])

    def _before(self, key: str, last: int) -> bytes:
        if last >= self._client.xlen(key):
            return b"0-0"
        position, left = b"+", last + 1
        while left and (page := self._client.xrevrange(key, position, "-", count=min(left, _PAGE))):
            position, left = b"(" + page[-1][0], left - len(page)
        return b"0-0" if left else position[1:]

    def _patiently(self, command: Callable[..., T], *arguments: Any) -> T:
        with self._connection.explained():
            return Patience(self._connection)(lambda: command(*arguments))


def _delivery(key: str, entry: bytes, fields: dict[bytes, bytes]) -> Delivery:
    try:
        return Delivery(key, entry, fields[b"json"], outputs.decode(fields[b"json"]))
    except (KeyError, ValueError):
        raise NearflowError(f"entry {entry.decode()} of {key} is not an output of Nearflow's; XDEL it") from None
