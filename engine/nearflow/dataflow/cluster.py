"""Bring several processes together for Bytewax's cluster mode, and notice when one goes.

Bytewax waits for ever on a process that never connects or whose host vanishes. So each peer first joins the leader over
a connection of our own. That brings it the plan, and then stays open, with keepalives, as its lifeline.
"""

import pickle
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from urllib.parse import urlsplit

from nearflow.errors import NearflowError, PeerLost, UsageError
from nearflow.options import Options, cores

_PATIENCE = 300  # Seconds for the others to start.
_HELLO_BYTES = 200
_DONE = b"d"


@dataclass(frozen=True)
class Plan:
    options: Options
    durable: bool
    workers: int  # In each process.
    addresses: tuple[str, ...] = ()  # Of every process's Bytewax; none when there is only one.
    rank: int = 0


class Lifelines:
    def __init__(self, lines: dict[socket.socket, str]) -> None:
        self._lines = lines

    def lost(self, wait: float = 0) -> PeerLost | None:
        for line in select.select(list(self._lines), [], [], wait)[0] if self._lines else ():
            with suppress(OSError):
                if line.recv(1) == _DONE:
                    del self._lines[line]
                    continue
            return PeerLost(f"lost {self._lines[line]}; start every process again to go on")
        return None

    def say_done(self) -> None:
        for line in self._lines:
            with suppress(OSError):
                line.sendall(_DONE)


def _endpoint(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        if (url := urlsplit(f"//{text}")).hostname and url.port is not None:
            return url.hostname, url.port
    raise UsageError(f"expected HOST:PORT, not {text!r}")


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


def _keep_alive(line: socket.socket) -> None:
    """A silent host is given up after about 10 s."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, name):
            line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


@contextmanager
def _local_peer(leader: str) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only the leader, which then ends the flow in order.
    command = [sys.executable, "-m", "nearflow", "join", leader]
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def leading(options: Options, durable: bool, stop: threading.Event) -> Iterator[tuple[Plan, Lifelines]]:
    plan = Plan(options, durable, options.workers or max(1, cores() // options.processes))
    expected = options.processes - 1 + options.peers
    if not expected:
        yield plan, Lifelines({})
        return
    with ExitStack() as stack:
        with socket.create_server(_endpoint(options.listen or "127.0.0.1:0")) as door:
            host, port = door.getsockname()
            if host == "0.0.0.0":
                raise UsageError("--listen needs the address at which the other hosts reach this one, not 0.0.0.0")
            children = [stack.enter_context(_local_peer(f"{host}:{port}")) for _ in range(options.processes - 1)]
            peers = {stack.enter_context(line): at for line, at in _joiners(door, expected, children, stop)}
        # With the door shut, Bytewax takes over its port: the leader needs only one open.
        plan = replace(plan, addresses=(f"{host}:{port}", *peers.values()))
        public = replace(options, reference=None, redis=None, kafka_option=None, webhook=None)
        for rank, line in enumerate(peers, 1):
            line.sendall(pickle.dumps(replace(plan, options=public, rank=rank)))
        yield plan, Lifelines({line: f"the process at {address}" for line, address in peers.items()})


def _joiners(
    door: socket.socket, expected: int, children: list[subprocess.Popen[bytes]], stop: threading.Event
) -> Iterator[tuple[socket.socket, str]]:
    deadline, joined = time.monotonic() + _PATIENCE, 0
    while joined < expected:
        if stop.is_set() or time.monotonic() > deadline or any(child.poll() is not None for child in children):
            raise NearflowError(f"only {joined} of the {expected} other processes joined")
        if select.select([door], [], [], 0.1)[0]:
            line, (host, _) = door.accept()
            if port := _greeted(line):
                joined += 1
                yield line, f"{host}:{port}"
            else:
                line.close()


def _greeted(line: socket.socket) -> int | None:
    """A peer's Bytewax port. None for a stranger, such as a health check."""
    line.settimeout(5)
    try:
        name, theirs, port = line.recv(_HELLO_BYTES).decode().split()
    except (OSError, ValueError):
        return None
    if name != "nearflow" or not port.isdecimal():
        return None
    if theirs != version("nearflow"):
        raise NearflowError(f"a peer runs Nearflow {theirs!r}, and this is {version('nearflow')}")
    _keep_alive(line)
    return int(port)


@contextmanager
def joining(leader: str, port: int) -> Iterator[tuple[Plan, Lifelines]]:
    with _reach(leader) as line:
        _keep_alive(line)
        port = port or _free_port(line.getsockname()[0])
        line.sendall(f"nearflow {version('nearflow')} {port}\n".encode())
        try:
            with line.makefile("rb") as file:
                plan = pickle.load(file)
        except (EOFError, OSError):
            raise NearflowError(f"the leader at {leader} stopped before the flow began") from None
        yield plan, Lifelines({line: f"the leader at {leader}"})


def _reach(leader: str) -> socket.socket:
    endpoint, deadline = _endpoint(leader), time.monotonic() + _PATIENCE
    while True:
        try:
            return socket.create_connection(endpoint)
        except OSError as fault:
            if time.monotonic() > deadline or isinstance(fault, socket.gaierror):
                raise NearflowError(f"cannot reach the leader at {leader}: {fault.strerror}") from None
            time.sleep(0.2)
