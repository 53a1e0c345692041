"""A round trip through two Redis streams and another process, which does nothing but copy the entry."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import redis

from scripts.benchmarks.harness import processes


@contextmanager
def round_trip(url: str, payload: bytes) -> Iterator[Callable[[int], None]]:
    position = b"0"

    def ask(_: int) -> None:
        nonlocal position
        server.xadd("echo:in", {"f32": payload})
        ((_, ((position, _),)),) = server.xread({"echo:out": position}, block=0)

    with processes.started(sys.executable, "-m", __name__, url), redis.Redis.from_url(url) as server:
        ask(0)
        yield ask


def _copy_forever(url: str) -> None:
    server, position = redis.Redis.from_url(url, socket_timeout=None), b"0"
    while True:
        ((_, entries),) = server.xread({"echo:in": position}, block=0)
        for entry, fields in entries:
            server.xadd("echo:out", fields)
            position = entry


if __name__ == "__main__":
    _copy_forever(sys.argv[1])
