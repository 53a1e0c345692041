"""Programs that a benchmark starts: the `nearflow` command, and servers from conda-forge."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import redis

from scripts.conda_forge import programs

NEARFLOW = Path(sys.executable).with_name("nearflow")
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder, removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _environment() -> dict[str, str]:
    """Without the user's own Redis, which a benchmark must not write to."""
    return {name: value for name, value in os.environ.items() if name != "NEARFLOW_REDIS_URL"}


def nearflow(*arguments: object, cwd: Path) -> float:
    """Run the command to its end, dropping its standard output, and give its seconds."""
    command = [str(NEARFLOW), *map(str, arguments)]
    began = time.perf_counter()
    ended = subprocess.run(command, cwd=cwd, env=_environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {ended.returncode}:\n{ended.stderr.decode()}")
    return time.perf_counter() - began


@contextmanager
def started(*command: object, **settings: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A program in the background, stopped afterwards. The settings go to `Popen`."""
    process = subprocess.Popen(list(map(str, command)), **{"env": _environment(), **settings})
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_until(ready: Callable[[], object], process: subprocess.Popen[bytes], seconds: float = 300) -> None:
    """Return once `ready()` is true; raise if the process ends or the time runs out first."""
    deadline = time.monotonic() + seconds
    while not ready():
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} ended with {process.returncode}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args!r} was not ready after {seconds} s")
        time.sleep(0.01)


@contextmanager
def redis_server(*settings: str) -> Iterator[str]:
    """The URL of an empty Redis 8, which has vector sets. It keeps nothing on disk unless given `*DURABLE`."""
    server = programs("redis-server>=8") / "redis-server"
    with scratch() as folder:
        path = folder / "redis.sock"
        arguments = ("--port", 0, "--unixsocket", path, "--dir", folder, "--save", "", *settings)
        with started(server, *arguments, stdout=subprocess.DEVNULL) as process:
            wait_until(path.exists, process)
            with redis.Redis(unix_socket_path=str(path)) as client:
                client.ping()
            yield f"unix://{path}"
