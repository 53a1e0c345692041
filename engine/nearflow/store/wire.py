"""A connection of one's own to one server, for pipelines with little Python per command."""

import io
from collections.abc import Sequence
from typing import Any, TypeAlias

import redis
from hiredis import pack_command

from nearflow.store.connection import understood

Command: TypeAlias = tuple[bytes | str | int, ...]

_KEPT_BYTES = 32 * 2**20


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
        # One buffer for every send: faulting in fresh pages costs several times what packing does.
        self._packed = io.BytesIO()

    def send(self, commands: Sequence[Command]) -> None:
        self._packed.seek(0)
        self._packed.writelines(map(pack_command, commands))  # type: ignore[arg-type]  # Its stub takes one word.
        size = self._packed.tell()
        with self._packed.getbuffer() as whole, whole[:size] as packed:
            self._connection.send_packed_command([packed], check_health=False)
        if size > _KEPT_BYTES:
            self._packed = io.BytesIO()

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
