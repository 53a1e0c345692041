"""A collection to run in this process, and files to run it on."""

import contextlib
import json
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

import nearflow
from nearflow import outputs, running
from nearflow.options import Options
from nearflow.store import status
from nearflow.store.connection import connect
from scripts.faults.servers import until


def observations(count: int, start: int = 0, dim: int = 4) -> list[dict]:
    vectors = np.random.default_rng(start).integers(0, 50, (count, dim)).tolist()
    return [{"id": f"e{start + row}", "vector": vector} for row, vector in enumerate(vectors)]


def write(path: str | Path, events: list, mode: str = "w") -> str:
    with open(path, mode) as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    return str(path)


def replayed(events: list, **options) -> bytes:
    return outputs.encode_lines(list(nearflow.replay([json.dumps(event).encode() for event in events], **options)))


class _Silent(contextlib.nullcontext):
    exit_status = 0

    def __init__(self, *_) -> None:
        super().__init__(self)

    def add(self, answered) -> None:
        pass


class Collection:
    def __init__(self, url: str, name: str) -> None:
        self.options = Options.of(redis=url, name=name, workers=1)
        self.arguments = ["--redis", url, "--name", name]

    def run(self, input: str | None = None, stop: threading.Event | None = None, **options) -> None:
        running.run(self.options.updated(**options), input, _Silent, stop or threading.Event())

    @contextlib.contextmanager
    def live(self, input: str | None = None, **options) -> Iterator[Future]:
        """A run in the background. Its failure is raised at the end."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            engine = pool.submit(self.run, input, stop, **options)
            try:
                until(lambda: engine.done() or ((now := self.status()).engine_alive and now.options), "the engine")
                yield engine
            finally:
                stop.set()
        engine.result()

    def status(self) -> status.Status:
        with connect(self.options) as connection:
            return status.read(connection)

    def await_events(self, count: int) -> None:
        until(lambda: self.status().events >= count, f"{count} events", 120)

    def add(self, events: list[dict]) -> None:
        with connect(self.options) as connection, connection.client.pipeline(transaction=False) as pipeline:
            for event in events:
                fields = {name: each if isinstance(each, str) else json.dumps(each) for name, each in event.items()}
                pipeline.xadd(connection.keys.events, fields)
            pipeline.execute()

    def stream(self, name: str = "results") -> bytes:
        with connect(self.options) as connection:
            return b"".join(each[b"json"] + b"\n" for _, each in connection.client.xrange(connection.keys.of(name)))
