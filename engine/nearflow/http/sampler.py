"""Asks Redis where the collection stands, once a second, however many pages and scrapers are looking."""

import asyncio

from nearflow.errors import NearflowError
from nearflow.http.monitor import Monitor
from nearflow.store import backlog, status
from nearflow.store.backlog import Backlog
from nearflow.store.connection import Connection
from nearflow.store.status import Status

_PERIOD_SECONDS = 1
_PATIENCE_SECONDS = 5


class Sampler:
    """`status` and `backlog` are None while Redis does not answer."""

    def __init__(self, connection: Connection, monitor: Monitor) -> None:
        self.status: Status | None = None
        self.backlog: Backlog | None = None
        self._connection = connection
        self._monitor = monitor

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            await self.sample()
            if self.status:
                self._monitor.mark(self.status.lag, self.status.items)

    async def sample(self) -> None:
        try:
            self.status, self.backlog = await asyncio.wait_for(asyncio.to_thread(self._read), _PATIENCE_SECONDS)
        except (NearflowError, TimeoutError):
            self.status = self.backlog = None

    def _read(self) -> tuple[Status, Backlog]:
        with self._connection.explained():
            return status.read(self._connection), backlog.read(self._connection)
