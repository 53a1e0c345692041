"""The blocking client."""

import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar

from nearflow.client import calls
from nearflow.client.alerts import Alerts
from nearflow.client.base import Base, described_by
from nearflow.client.calls import Call
from nearflow.client.courier import Courier

P = ParamSpec("P")
T = TypeVar("T")


def _method(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(build(*args, **kwargs))

    return described_by(build, method)


class Client(Base[int, list[Courier]]):
    """A collection, through its running engine. Threads may share one client, and so may forked processes.

    A call returns once its events are committed, so a client reads its own writes. It retries a lost connection until
    its timeout, and a retried write takes effect once.
    """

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

    def alerts(self, consumer: str | None = None, *, timeout: float | None = None) -> Alerts:
        """Iterate over alerts and updates: from now on or, for a named consumer, from where it stopped."""
        self._require_open()
        return Alerts(self._connection, consumer, timeout)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for courier in self._couriers.pop(os.getpid(), []):
                courier.close()
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        self._require_open()
        # Those that no thread is using, by process: a forked one must share no socket with its parent.
        idle = self._couriers.setdefault(os.getpid(), [])
        try:
            courier = idle.pop()
        except IndexError:
            courier = Courier(self._connection, self._presence)
        try:
            for reply in courier.exchange(call.letters, self._timeout):
                call.add(reply)
        finally:
            idle.append(courier)
        return call.finish(call)
