"""Carries the letters of many concurrent tasks over two sockets: one writes them in groups, one reads the replies."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import hiredis
import redis.asyncio

from nearflow.client.letters import AHEAD
from nearflow.client.mailbox import Letter, Mailbox
from nearflow.client.presence import RETRY_SECONDS, Presence
from nearflow.errors import NearflowError
from nearflow.store.connection import FAULTS, PASSING, Connection
from nearflow.store.wire import Command

_DEAD_SECONDS = 20
_pack: Callable[[Any], bytes] = hiredis.pack_command


class _AsyncLine:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._socket: Any = None

    async def exchange(self, commands: list[Command]) -> list[Any]:
        if self._socket is None:
            settings = self._settings()
            self._socket = settings.pop("connection_class", redis.asyncio.Connection)(**settings)
        packed = b"".join(map(_pack, commands))
        try:
            async with asyncio.timeout(_DEAD_SECONDS):
                await self._socket.send_packed_command(packed, check_health=False)
                return [await self._socket.read_response() for _ in commands]
        except TimeoutError:
            raise redis.TimeoutError("the server stopped answering") from None

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.disconnect(nowait=True)

    def _settings(self) -> dict[str, Any]:
        connection = self._connection
        settings = {**redis.asyncio.connection.parse_url(connection.url), "protocol": 2, "socket_timeout": None}
        settings.pop("max_connections", None)
        if connection.cluster:
            node = connection.node(connection.keys.events).get_connection_kwargs()
            settings |= {"host": node["host"], "port": node["port"]}
        return settings


class AsyncCourier:
    """Belongs to the event loop in which it is made."""

    def __init__(self, connection: Connection, presence: Presence, timeout: float) -> None:
        self._connection = connection
        self._presence = presence
        self._timeout = timeout
        self._mailbox = Mailbox(connection.keys)
        self._loop = asyncio.get_running_loop()
        self._unsent: list[tuple[int, Command]] = []
        self._awaited: dict[int, asyncio.Future[bytes]] = {}
        self._posted = asyncio.Event()
        self._sent = asyncio.Event()
        self._checking: asyncio.Future[None] | None = None
        self._tasks = [self._loop.create_task(self._repeat(step)) for step in (self._write, self._read)]

    async def exchange(self, letters: Iterable[Letter]) -> AsyncIterator[bytes]:
        """The reply to each letter, in order. The timeout bounds each wait."""
        if not self._presence.known:
            await self._require_engine()
        numbers: deque[tuple[int, asyncio.Future[bytes]]] = deque()
        try:
            for letter in letters:
                numbers.append(self._post(letter))
                if len(numbers) >= AHEAD:
                    yield await self._reply(*numbers.popleft())
            while numbers:
                yield await self._reply(*numbers.popleft())
        finally:
            for number, future in numbers:
                self._awaited.pop(number, None)
                if not future.cancel():
                    future.exception()  # Seen, or asyncio would log it.

    async def close(self) -> None:
        self.fail(NearflowError("the client was closed before the reply came; the engine may yet apply the call"))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(*FAULTS):
            await asyncio.to_thread(self._connection.client.delete, *self._mailbox.owned_keys())

    def fail(self, fault: Exception) -> None:
        """End every call that is waiting."""
        awaited, self._awaited = self._awaited, {}
        for future in awaited.values():
            if not future.done():
                future.set_exception(fault)

    async def _require_engine(self) -> None:
        if self._checking is None or self._checking.done():
            self._checking = asyncio.ensure_future(asyncio.to_thread(self._presence.require, self._timeout))
        await asyncio.shield(self._checking)

    def _post(self, letter: Letter) -> tuple[int, asyncio.Future[bytes]]:
        number, command = self._mailbox.post(letter)
        self._unsent.append((number, command))
        future = self._awaited[number] = self._loop.create_future()
        self._posted.set()
        return number, future

    async def _reply(self, number: int, future: asyncio.Future[bytes]) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return await future
        except TimeoutError:
            raise self._presence.silence(self._timeout) from None
        finally:
            self._awaited.pop(number, None)

    async def _repeat(self, step: Callable[[_AsyncLine], Awaitable[None]]) -> None:
        """Retry for as long as anyone waits; each call's own timeout ends its wait."""
        socket = _AsyncLine(self._connection)
        try:
            while True:
                try:
                    with self._connection.explained():
                        await self._try(step, socket)
                except NearflowError as fault:
                    await socket.close()
                    self.fail(fault)
        finally:
            await socket.close()

    async def _try(self, step: Callable[[_AsyncLine], Awaitable[None]], socket: _AsyncLine) -> None:
        try:
            await step(socket)
        except PASSING:
            await socket.close()
            await asyncio.sleep(RETRY_SECONDS)
            await asyncio.to_thread(self._connection.revive)

    async def _write(self, socket: _AsyncLine) -> None:
        await self._posted.wait()
        # A call that has ended, by its timeout or an error, is not sent late.
        self._unsent = [each for each in self._unsent if each[0] in self._awaited]
        if count := len(self._unsent):
            self._sent.set()
            await socket.exchange([command for _, command in self._unsent] + self._mailbox.tidy())
            del self._unsent[:count]
        if not self._unsent:
            self._posted.clear()

    async def _read(self, socket: _AsyncLine) -> None:
        if not self._awaited:
            self._sent.clear()
            await self._sent.wait()
        (reply,) = await socket.exchange([self._mailbox.collect()])
        if not reply and self._awaited:
            await asyncio.to_thread(self._presence.check)
        for number, text in self._mailbox.opened(reply):
            self._presence.seen()
            if (future := self._awaited.pop(number, None)) and not future.done():
                future.set_result(text)
