"""A real engine in a process of its own, and a way to cut a client's connection to Redis."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import redis

NEARFLOW = str(Path(sys.executable).with_name("nearflow"))
# A first run compiles the scan.
PATIENCE = 300


def until(condition: Callable[[], object], seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@dataclass
class Engine:
    redis_url: str
    name: str
    process: subprocess.Popen
    log: Path

    @property
    def store(self) -> list[str]:
        return ["--redis", self.redis_url, "--name", self.name]

    @property
    def url(self) -> str:
        until(lambda: "http://" in self.log.read_text() or self.process.poll() is not None)
        found = re.search(r"http://\S+", self.log.read_text())
        assert found, self.log.read_text()
        return found[0]

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(60)


@contextlib.contextmanager
def engine(redis_url: str, name: str, *options: object, env: Mapping[str, str] | None = None) -> Iterator[Engine]:
    """Yields once the engine has announced itself."""
    command = [NEARFLOW, "run", "--redis", redis_url, "--name", name, *map(str, options)]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("NEARFLOW_")}
    with tempfile.NamedTemporaryFile() as log, redis.Redis.from_url(redis_url) as server:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=inherited | dict(env or {}))
        running = Engine(redis_url, name, process, Path(log.name))
        try:
            pulse = f'"pid":{process.pid},'.encode()
            until(lambda: pulse in (server.get(f"nearflow:{{{name}}}:engine") or b"") or process.poll() is not None)
            assert process.poll() is None, running.log.read_text()
            yield running
        finally:
            running.stop()
            print(running.log.read_text())  # pytest shows it for a test that fails.


def command(*arguments: object, **settings: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [NEARFLOW, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE, **settings
    )


class Relay:
    """Between a client and Redis. After `cut_after(text)`, it drops the answer to the next write of that text."""

    def __init__(self, redis_url: str) -> None:
        self.target = redis_url  # Of connections to come.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._marker: bytes | None = None
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.cuts = self.writes = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_after(self, text: bytes) -> None:
        self._marker = text

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if "path" in (target := redis.connection.parse_url(self.target)):
                    server = socket.socket(socket.AF_UNIX)
                    server.connect(target["path"])
                else:
                    server = socket.create_connection((target["host"], target["port"]))
                doomed = threading.Event()
                threading.Thread(target=self._up, args=(client, server, doomed), daemon=True).start()
                threading.Thread(target=self._down, args=(client, server, doomed), daemon=True).start()

    def _up(self, client: socket.socket, server: socket.socket, doomed: threading.Event) -> None:
        with contextlib.suppress(OSError), server:
            while data := client.recv(2**20):
                self.writes += 1
                if self._marker and self._marker in data:
                    self._marker = None
                    doomed.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _down(self, client: socket.socket, server: socket.socket, doomed: threading.Event) -> None:
        with contextlib.suppress(OSError), client:
            while (data := server.recv(2**20)) and not doomed.is_set():
                client.sendall(data)
            self.cuts += doomed.is_set()
            client.shutdown(socket.SHUT_RDWR)
