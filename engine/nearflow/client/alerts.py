"""Iterators over a collection's alerts and updates."""

import asyncio
import math
import threading
import time
from collections import deque
from typing import Self, cast

from nearflow.outputs import Alert, Update
from nearflow.store.connection import Connection
from nearflow.store.follower import Delivery, Follower

_BLOCK_SECONDS = 0.5  # Also the longest that a cancelled task's read lingers in its thread.


class Alerts:
    """Ends after `timeout` seconds with no alert; by default, never.

    For a named consumer an alert counts as handled once the next is asked for, or on `close`, which a `with` block
    calls unless it ends in an exception. So after a crash the one in hand comes again, and none is lost.
    """

    def __init__(self, connection: Connection, consumer: str | None, timeout: float | None) -> None:
        self._follower = Follower(connection, ["alerts"], consumer)
        self._timeout = math.inf if timeout is None else timeout
        self._fetched: deque[Delivery] = deque()
        self._in_hand: list[Delivery] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Alert | Update:
        deadline = self._deadline()
        while not self._wait(deadline):
            if time.monotonic() >= deadline:
                raise StopIteration
        return self._take()

    def close(self) -> None:
        with self._lock:
            self._acknowledge()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _acknowledge(self) -> None:
        self._follower.acknowledge(self._in_hand)
        self._in_hand = []

    def _wait(self, deadline: float) -> bool:
        """Whether `_take` has an alert to give, after a short wait. It hands out nothing, so it is safe to abandon."""
        with self._lock:
            self._acknowledge()
            if not self._fetched:
                self._fetched += self._follower.read(min(_BLOCK_SECONDS, deadline - time.monotonic()))
            return bool(self._fetched)

    def _take(self) -> Alert | Update:
        self._in_hand = [self._fetched.popleft()]
        return cast(Alert | Update, self._in_hand[0].output)


class AsyncAlerts:
    """`Alerts`, with its waits in a thread."""

    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Alert | Update:
        deadline = self._alerts._deadline()
        while not await asyncio.to_thread(self._alerts._wait, deadline):
            if time.monotonic() >= deadline:
                raise StopAsyncIteration
        return self._alerts._take()

    async def close(self) -> None:
        await asyncio.to_thread(self._alerts.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await asyncio.to_thread(self._alerts.__exit__, kind)
