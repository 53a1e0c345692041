"""A socket of one's own to the server that holds a collection's streams, for pipelines that end in a blocking read.

redis-py's clients wait for every reply. Here the caller polls the socket instead, so a wait ends on time: the
server's own BLOCK timeout fires only at its next 100 ms tick.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import hiredis
import redis

from nearflow.store.connection import Connection

Command: TypeAlias = tuple[str | bytes | int, ...]
# A stream's entry: its id, then its field names and values in turn.
Entry: TypeAlias = tuple[bytes, list[bytes]]


def packed(commands: Iterable[Command]) -> list[bytes]:
    """Commands as one write."""
    return [b"".join(map(hiredis.pack_command, commands))]


def overrides(connection: Connection) -> dict[str, Any]:
    """What a line's settings add to those in the URL. On a Cluster they name the node that has the slot now."""
    settings: dict[str, Any] = {"protocol": 2, "decode_responses": False, "socket_connect_timeout": 5}
    if connection.cluster:
        node = connection.node(connection.keys.events).get_connection_kwargs()
        settings |= {"host": node["host"], "port": node["port"]}
    return settings


class Line:
    """Connects on first use, and again after `close`. After any error, close it: replies may be out of step."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._socket: Any = None

    def send(self, commands: Iterable[Command]) -> None:
        if self._socket is None:
            settings = redis.connection.parse_url(self._connection.url) | overrides(self._connection)
            self._socket = redis.ConnectionPool(**{"socket_timeout": 60} | settings).make_connection()
        self._socket.send_packed_command(packed(commands), check_health=False)

    def ready(self, seconds: float) -> bool:
        """Whether a reply starts to arrive within this time."""
        return bool(self._socket.can_read(max(seconds, 0)))

    def receive(self) -> Any:
        return self._socket.read_response()

    def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            socket.disconnect()


def entries_of(reply: Any) -> list[Entry]:
    """The entries in the reply to an XREAD of one stream."""
    return reply[0][1] if reply else []


def milliseconds_of(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])
