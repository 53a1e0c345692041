"""Carries the letters of many concurrent tasks over two sockets: one writes them in groups, one reads the replies."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import hiredis
import redis.asyncio

from nearflow.client import pooling
from nearflow.client.mailbox import Letter, Mailbox
from nearflow.client.presence import RETRY_SECONDS, Presence
from nearflow.client.sizing import AHEAD, Sizer
from nearflow.errors import NearflowError
from nearflow.store.connection import FAULTS, PASSING, Connection, understood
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
        except redis.ResponseError as fault:
            raise understood(fault) from None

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


class _Posted(NamedTuple):
    letter: Letter
    reply: asyncio.Future[bytes]


class AsyncCourier:
    """Belongs to the event loop in which it is made. A call that ends before it is sent is never sent."""

    def __init__(self, connection: Connection, presence: Presence, timeout: float) -> None:
        self._connection = connection
        self._presence = presence
        self._timeout = timeout
        self._mailbox = Mailbox(connection.keys)
        self._loop = asyncio.get_running_loop()
        self._posted: list[_Posted] = []
        self._unsent: dict[int, Command] = {}  # By number, until Redis has acknowledged them.
        self._awaited: dict[int, list[asyncio.Future[bytes]]] = {}
        self._to_write = asyncio.Event()
        self._to_read = asyncio.Event()
        self._checking: asyncio.Future[None] | None = None
        self._tasks = [self._loop.create_task(self._repeat(step)) for step in (self._write, self._read)]

    async def exchange(self, letters: Iterable[Letter]) -> AsyncIterator[bytes]:
        """The reply to each letter, in order. The timeout bounds each wait."""
        if not self._presence.known:
            await self._require_engine()
        sizer, ahead = Sizer(), deque[_Posted]()
        try:
            for letter in chain.from_iterable(map(sizer.cut, letters)):
                ahead.append(_Posted(letter, self._loop.create_future()))
                self._posted.append(ahead[-1])
                self._to_write.set()
                if len(ahead) >= AHEAD:
                    oldest = ahead.popleft()
                    yield (text := await self._in_time(oldest.reply))
                    sizer.note(text, len(oldest.letter.part))
            while ahead:
                yield await self._in_time(ahead.popleft().reply)
        finally:
            for _, reply in ahead:
                if not reply.cancel():
                    reply.exception()  # Seen, or asyncio would log it.

    async def close(self) -> None:
        self.fail(NearflowError("the client was closed before the reply came; the engine may yet apply the call"))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(*FAULTS):
            await asyncio.to_thread(self._connection.client.delete, *self._mailbox.owned_keys())

    def fail(self, fault: Exception) -> None:
        """End every call that is waiting."""
        for replies in [[each.reply for each in self._posted], *self._awaited.values()]:
            for reply in replies:
                if not reply.done():
                    reply.set_exception(fault)
        self._forget_ended()

    async def _require_engine(self) -> None:
        if self._checking is None or self._checking.done():
            self._checking = asyncio.ensure_future(asyncio.to_thread(self._presence.require, self._timeout))
        await asyncio.shield(self._checking)

    async def _in_time(self, reply: asyncio.Future[bytes]) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return await reply
        except TimeoutError:
            raise self._presence.silence(self._timeout) from None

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
            self._forget_ended()

    async def _write(self, socket: _AsyncLine) -> None:
        if not self._unsent:
            await self._to_write.wait()
        self._to_write.clear()
        self._number_posted()
        if self._unsent:
            self._to_read.set()
            await socket.exchange([*self._unsent.values(), *self._mailbox.tidy()])
            self._unsent = {}

    def _number_posted(self) -> None:
        posted, self._posted = [each for each in self._posted if not each.reply.done()], []
        for _, run in groupby(posted, lambda each: pooling.kind_of(each.letter)):
            while pool := list(islice(run, pooling.MOST)):
                number, command = self._mailbox.post(pooling.pooled([each.letter for each in pool]))
                self._unsent[number] = command
                self._awaited[number] = [each.reply for each in pool]

    async def _read(self, socket: _AsyncLine) -> None:
        if not self._awaited:
            self._to_read.clear()
            await self._to_read.wait()
        (read,) = await socket.exchange([self._mailbox.collect()])
        for number, text in self._mailbox.opened(read):
            self._presence.seen()
            if replies := self._awaited.pop(number, None):
                for reply, share in zip(replies, pooling.shares(text, len(replies)), strict=True):
                    if not reply.done():
                        reply.set_result(share)
        if not read:
            self._forget_ended()
        if not read and self._awaited:
            await asyncio.to_thread(self._presence.check)

    def _forget_ended(self) -> None:
        self._awaited = {n: replies for n, replies in self._awaited.items() if not all(r.done() for r in replies)}
        self._unsent = {number: command for number, command in self._unsent.items() if number in self._awaited}
