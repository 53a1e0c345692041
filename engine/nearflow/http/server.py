"""`--http`: the server, on a thread of the engine's process."""

import contextlib
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import uvicorn

from nearflow.answers import Answered
from nearflow.errors import NearflowError
from nearflow.http.address import checked
from nearflow.http.app import Api
from nearflow.http.guard import Guard
from nearflow.http.monitor import Monitor
from nearflow.options import Options
from nearflow.store.connection import Connection

_CONNECTIONS = 4096
_STOP_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Serving:
    url: str
    add: Callable[[Answered], None]  # Call it after each commit.


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, api: Api) -> None:
        super().__init__(config)
        self._api = api

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The engine has ended, so tell those who still wait for it."""
        self._api.courier.fail(NearflowError("the engine has stopped; the events take effect when it runs again"))
        await super().shutdown(sockets)


@contextlib.contextmanager
def serving(connection: Connection, options: Options, *, takes_events: bool = True) -> Iterator[Serving]:
    """`takes_events` says whether the engine reads the collection's Redis stream."""
    address = checked(options.http)
    monitor = Monitor()
    api = Api(connection, options, monitor, has_token=address.token is not None, takes_events=takes_events)
    config = uvicorn.Config(
        Guard(api.app(), address),
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=[("x-content-type-options", "nosniff")],
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    server = _Server(config, api)
    with address.listen() as listener:
        url = address.url(listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        print(f"Serving the API and the dashboard at {url}", file=sys.stderr, flush=True)
        try:
            yield Serving(url, monitor.add)
        finally:
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)
