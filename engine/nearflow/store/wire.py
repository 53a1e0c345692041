"""A connection of one's own to one server, for pipelines with little Python per command."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import redis
from hiredis import pack_command

from nearflow.store.connection import understood

Command: TypeAlias = tuple[bytes | str | int, ...]


class Wire:
    """After any fault it must be closed, not used again: redis-py would reconnect, and a WATCH would be lost."""

    def __init__(self, node: redis.Redis, *, bulk: bool = False) -> None:
        pool, settings = node.connection_pool, node.connection_pool.connection_kwargs
        if bulk and "path" in settings:
            # With a timeout, Python sends a buffer's worth at a time and queues for the GIL after each. A local
            # server cannot vanish without closing its socket, so it needs none.
            settings = settings | {"socket_timeout": None}
        self._connection = pool.connection_class(**settings)
        self._connection.connect()

    def send(self, commands: Sequence[Command]) -> None:
        packed = b"".join(map(pack_command, commands))  # type: ignore[arg-type]  # Its stub takes one word.
        self._connection.send_packed_command([packed], check_health=False)

    def receive(self, count: int) -> list[Any]:
        """The next replies. The first error among them is raised."""
        read = self._connection.read_response
        try:
            return [read() for _ in range(count)]
        except redis.ResponseError as fault:
            raise understood(fault) from None

    def call(self, commands: Sequence[Command]) -> list[Any]:
        self.send(commands)
        return self.receive(len(commands))

    def close(self) -> None:
        self._connection.disconnect()
