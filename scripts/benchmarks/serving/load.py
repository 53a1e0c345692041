"""Clients in a closed loop: each asks again as soon as it has its answer."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import uvloop

Ask = Callable[[int], Awaitable[Any]]  # Takes the number of a query.


@dataclass(frozen=True)
class Timings:
    latencies: Sequence[float]
    seconds: float

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


def while_true(ask: Callable[[int], Any], going: Callable[[], bool], threads: int = 1) -> Timings:
    numbers, latencies = itertools.count(), []

    def client(_: int) -> None:
        while going():
            began = time.perf_counter()
            ask(next(numbers))
            latencies.append(time.perf_counter() - began)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(client, range(threads)))
    return Timings(latencies, time.perf_counter() - start)


def in_threads(ask: Callable[[int], Any], seconds: float, threads: int = 1) -> Timings:
    deadline = time.perf_counter() + seconds
    return while_true(ask, lambda: time.perf_counter() < deadline, threads)


def in_tasks(
    connect: Callable[[], AbstractAsyncContextManager[Ask]], seconds: float, sockets: int, each: int
) -> Timings:
    """`each` tasks on each of `sockets` connections. Every task asks once before the clock starts."""
    numbers, latencies = itertools.count(), []

    async def client(ask: Ask, deadline: float) -> None:
        while (began := time.perf_counter()) < deadline:
            await ask(next(numbers))
            latencies.append(time.perf_counter() - began)

    async def run() -> Timings:
        async with AsyncExitStack() as stack:
            asks = [await stack.enter_async_context(connect()) for _ in range(sockets)] * each
            await asyncio.gather(*(ask(0) for ask in asks))
            start = time.perf_counter()
            await asyncio.gather(*(client(ask, start + seconds) for ask in asks))
            return Timings(latencies, time.perf_counter() - start)

    return uvloop.run(run())


@asynccontextmanager
async def over_http(port: int, bodies: Sequence[bytes]) -> AsyncIterator[Ask]:
    """A bare keep-alive client: it shares the cores with the server, and a library would cost more than the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = b"POST /events HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"

    async def ask(number: int) -> Any:
        body = bodies[number % len(bodies)]
        writer.write(head % len(body) + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        answer = json.loads(await reader.readexactly(int(headers.partition(b"content-length: ")[2].split()[0])))
        if not headers.startswith(b"HTTP/1.1 200") or answer[0]["type"] != "result":
            raise RuntimeError(f"the server answered {answer}")
        return answer[0]

    try:
        yield ask
    finally:
        writer.close()
