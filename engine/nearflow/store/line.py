"""A wire to the server that holds a collection's streams, for pipelines that end in a blocking read.

The caller polls the socket, so a wait ends on time: the server's own BLOCK timeout fires only at its next 100 ms tick.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from nearflow.store.connection import Connection
from nearflow.store.wire import Command, Wire

# A stream's entry: its id, then its field names and values in turn.
Entry: TypeAlias = tuple[bytes, list[bytes]]


class _PolledWire(Wire):
    def ready(self, seconds: float) -> bool:
        return bool(self._connection.can_read(max(seconds, 0)))


class Line:
    """Connects on first use, and again after `close`. After any error, close it: replies may be out of step."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._wire: _PolledWire | None = None

    def send(self, commands: Sequence[Command]) -> None:
        self._open().send(commands)

    def ready(self, seconds: float) -> bool:
        """Whether a reply starts to arrive within this time."""
        return self._open().ready(seconds)

    def receive(self) -> Any:
        return self._open().receive(1)[0]

    def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.close()

    def _open(self) -> _PolledWire:
        if self._wire is None:
            self._wire = _PolledWire(self._connection.node(self._connection.keys.events))
        return self._wire


def entries_of(reply: Any) -> list[Entry]:
    """The entries in the reply to an XREAD of one stream."""
    return reply[0][1] if reply else []


def milliseconds_of(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])
