"""Redis servers of one's own, to kill, pause and cut off."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import redis

from nearflow.store.binary import redis_server
from scripts.benchmarks.harness.processes import DURABLE, free_port

_SLOTS = 16_384


def until(condition: Callable[[], object], what: str, seconds: float = 300) -> None:
    """A server that is away or loading counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(redis.ConnectionError, redis.exceptions.ClusterDownError):
            if condition():
                return
        time.sleep(0.005)
    raise TimeoutError(f"waited {seconds} s for {what}")


class Server:
    """A durable server on a loopback port, with its data in `folder`."""

    def __init__(self, folder: Path, *settings: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        fixed = ("--bind", "127.0.0.1", "--port", self.port, "--save", "", "--logfile", "redis.log", *DURABLE)
        self._command = [redis_server(), *map(str, (*fixed, *settings))]
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, cwd=self.folder)
        until(self.client.ping, "Redis to start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def pause(self, seconds: float) -> None:
        self._process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGCONT)

    def cut_connections(self) -> None:
        self.client.client_kill_filter(_type="normal", skipme=True)

    def close(self) -> None:
        self.client.close()
        self.kill()


@contextlib.contextmanager
def standalone(folder: Path, *settings: object) -> Iterator[list[Server]]:
    with contextlib.closing(Server(folder / "redis", *settings)) as server:
        yield [server]


@contextlib.contextmanager
def cluster(folder: Path, *settings: object, nodes: int = 3) -> Iterator[list[Server]]:
    """Primaries that share the slots evenly."""
    with contextlib.ExitStack() as stack:
        servers: list[Server] = []
        for node in range(nodes):
            bus = free_port()
            server = Server(folder / f"node{node}", "--cluster-enabled", "yes", "--cluster-port", bus, *settings)
            stack.callback(server.close)
            server.client.cluster("SET-CONFIG-EPOCH", node + 1)
            server.client.cluster("ADDSLOTSRANGE", node * _SLOTS // nodes, (node + 1) * _SLOTS // nodes - 1)
            for other in servers:
                other.client.cluster("MEET", "127.0.0.1", server.port, bus)
            servers.append(server)
        until(lambda: all(each.client.cluster("INFO")["cluster_state"] == "ok" for each in servers), "the cluster")
        yield servers
