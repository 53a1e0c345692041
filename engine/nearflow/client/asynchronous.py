"""The asyncio client."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from nearflow.client import calls
from nearflow.client.alerts import Alerts, AsyncAlerts
from nearflow.client.async_courier import AsyncCourier
from nearflow.client.base import Base, described_by
from nearflow.client.calls import Call

P = ParamSpec("P")
T = TypeVar("T")


def _method(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(build(*args, **kwargs))

    return described_by(build, method)


class AsyncClient(Base[asyncio.AbstractEventLoop, AsyncCourier]):
    """`Client` for asyncio. Concurrent calls share two sockets and go out in groups."""

    upsert = _method(calls.upsert)
    upsert_many = _method(calls.upsert_many)
    delete = _method(calls.delete)
    delete_many = _method(calls.delete_many)
    query = _method(calls.query)
    query_many = _method(calls.query_many)
    observe = _method(calls.observe)
    watch = _method(calls.watch)
    unwatch = _method(calls.unwatch)
    tick = _method(calls.tick)
    send = _method(calls.send)

    def alerts(self, consumer: str | None = None, *, timeout: float | None = None) -> AsyncAlerts:
        """As `Client.alerts`, for `async for`."""
        self._require_open()
        return AsyncAlerts(Alerts(self._connection, consumer, timeout))

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            if courier := self._couriers.pop(asyncio.get_running_loop(), None):
                await courier.close()
            await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call[T]) -> T:
        self._require_open()
        async for reply in self._courier().exchange(call.letters):
            call.add(reply)
        return call.finish(call)

    def _courier(self) -> AsyncCourier:
        loop = asyncio.get_running_loop()
        if loop not in self._couriers:
            for ended in [each for each in list(self._couriers) if each.is_closed()]:
                self._couriers.pop(ended, None)
            self._couriers[loop] = AsyncCourier(self._connection, self._presence, self._timeout)
        return self._couriers[loop]
