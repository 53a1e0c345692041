"""A durable engine that serves HTTP, with a client."""

import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import redis

from nearflow import Client
from nearflow.store.embedded import Embedded
from scripts.benchmarks.harness import processes

PATIENCE = 300  # A first run compiles.


@dataclass(frozen=True)
class Engine:
    url: str  # Of its embedded Redis, which syncs every write to disk.
    port: int
    client: Client


@contextmanager
def running(*arguments: object) -> Iterator[Engine]:
    port = processes.free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        processes.scratch() as folder,
        closing(Embedded(folder)) as embedded,
        processes.started(
            processes.NEARFLOW, "run", *arguments, "--redis", embedded.url, "--http", port, **quiet
        ) as process,
        redis.Redis.from_url(embedded.url) as server,
        Client(embedded.url, timeout=PATIENCE) as client,
    ):
        processes.wait_until(lambda: server.exists("nearflow:{default}:engine"), process)
        yield Engine(embedded.url, port, client)
