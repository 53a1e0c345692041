"""Bring several processes together for Bytewax's cluster mode, and notice when one goes.

Bytewax waits for ever on a process that never connects or whose host vanishes. So each peer first joins the leader over
a connection of our own. That brings it the plan, and then stays open, with keepalives, as its lifeline. It is also
where a process proves who it is, which Bytewax does not ask.
"""

import logging
import os
import select
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from nearflow.dataflow import trust
from nearflow.errors import NearflowError, PeerLost, UsageError
from nearflow.options import Options, cores

_PATIENCE = 300  # Seconds for the others to start.
_VOUCH_SECONDS = 30
_HELLO_SECONDS = 5
_DONE = "done"
_log = logging.getLogger("nearflow")


@dataclass(frozen=True)
class Plan:
    options: Options
    durable: bool
    workers: int  # In each process.
    addresses: tuple[str, ...] = ()  # Of every process's Bytewax; none when there is only one.
    rank: int = 0


class Lifelines:
    def __init__(self, plan: Plan, lines: dict[Connection, str]) -> None:
        self._plan, self._lines = plan, lines
        self._reading, self._vouching = threading.Lock(), threading.Lock()
        self._heard: list[set[trust.End]] = []
        self._vouched = not lines
        self._intruded = False

    def lost(self, wait: float = 0) -> PeerLost | None:
        if self._intruded:
            return PeerLost("something else connected to this flow's ports; nothing was read from it; start again")
        with self._reading:
            for line in select.select(list(self._lines), [], [], wait)[0] if self._lines else ():
                try:
                    message = line.recv()
                except (EOFError, OSError):
                    return PeerLost(f"lost {self._lines[line]}; start every process again to go on")
                if message == _DONE:
                    del self._lines[line]
                else:
                    self._heard.append(message)
        return None

    def vouch(self) -> None:
        """Each worker calls this before it unpickles anything. It never returns if a stranger is among them."""
        with self._vouching:
            if not self._vouched and not self._exchange_ends():
                threading.Event().wait()
            self._vouched = True

    def say_done(self) -> None:
        self._say(_DONE)

    def _exchange_ends(self) -> bool:
        """Each peer reports its connections, and the leader answers only if they are all ours."""
        addresses, expected = self._plan.addresses, len(self._lines)
        own, deadline = trust.own_ends(addresses), time.monotonic() + _VOUCH_SECONDS
        if self._plan.rank:
            self._say(own)
        while len(self._heard) < expected and (self._plan.rank or time.monotonic() < deadline):
            if self.lost(wait=0.05):
                return False
        if not self._plan.rank:
            self._intruded = not trust.all_ours([own, *self._heard], len(addresses))
            if not self._intruded:
                self._say(own)
        return not self._intruded

    def _say(self, message: object) -> None:
        for line in list(self._lines):
            with suppress(OSError):
                line.send(message)


def _endpoint(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        if (url := urlsplit(f"//{text}")).hostname and url.port is not None:
            return url.hostname, url.port
    raise UsageError(f"expected HOST:PORT, not {text!r}")


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


def _lifeline(plain: socket.socket) -> Connection:
    """It takes the socket over. A silent host is given up after about 10 s."""
    plain.setblocking(True)
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, name):
            plain.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return Connection(plain.detach())


@contextmanager
def _local_peer(leader: str, secret: str) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only the leader, which then ends the flow in order.
    command, environment = [sys.executable, "-m", "nearflow", "join", leader], os.environ | {trust.SECRET: secret}
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=environment, stdin=nowhere, stderr=nowhere, stdout=nowhere, start_new_session=True
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def leading(options: Options, durable: bool, stop: threading.Event) -> Iterator[tuple[Plan, Lifelines]]:
    plan = Plan(options, durable, options.workers or max(1, cores() // options.processes))
    expected = options.processes - 1 + options.peers
    if not expected:
        yield plan, Lifelines(plan, {})
        return
    secret = trust.secret(shared=bool(options.peers))
    with ExitStack() as stack:
        with socket.create_server(_endpoint(options.listen or "127.0.0.1:0")) as door:
            host, port = door.getsockname()
            if host == "0.0.0.0":
                raise UsageError("--listen needs the address at which the other hosts reach this one, not 0.0.0.0")
            local = [stack.enter_context(_local_peer(f"{host}:{port}", secret)) for _ in range(options.processes - 1)]
            peers = {stack.enter_context(line): at for line, at in _joiners(door, secret, expected, local, stop)}
        # With the door shut, Bytewax takes over its port: the leader needs only one open.
        plan = replace(plan, addresses=(f"{host}:{port}", *peers.values()))
        public = replace(options, reference=None, redis=None, kafka_option=None, webhook=None)
        for rank, line in enumerate(peers, 1):
            line.send(replace(plan, options=public, rank=rank))
        yield plan, Lifelines(plan, {line: f"the process at {address}" for line, address in peers.items()})


def _joiners(
    door: socket.socket, secret: str, expected: int, children: Sequence[subprocess.Popen[bytes]], stop: threading.Event
) -> Iterator[tuple[Connection, str]]:
    deadline, joined = time.monotonic() + _PATIENCE, 0
    while joined < expected:
        if stop.is_set() or time.monotonic() > deadline or any(child.poll() is not None for child in children):
            raise NearflowError(f"only {joined} of the {expected} other processes joined")
        if select.select([door], [], [], 0.1)[0]:
            plain, (host, _) = door.accept()
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _HELLO_SECONDS, 0))
            if port := _greeted(line := _lifeline(plain), secret):
                joined += 1
                yield line, f"{host}:{port}"
            else:
                _log.warning("warning: turned away a connection from %s, which did not know %s", host, trust.SECRET)
                line.close()


def _greeted(line: Connection, secret: str) -> int | None:
    """A peer's Bytewax port. None for a stranger, such as a health check."""
    with suppress(EOFError, OSError):
        if trust.proved(line, secret, leader=True):
            theirs, port = line.recv()
            if theirs != version("nearflow"):
                raise NearflowError(f"a peer runs Nearflow {theirs!r}, and this is {version('nearflow')}")
            return int(port)
    return None


@contextmanager
def joining(leader: str, port: int) -> Iterator[tuple[Plan, Lifelines]]:
    secret, plain = trust.secret(shared=True), _reach(leader)
    hello = version("nearflow"), port or _free_port(plain.getsockname()[0])
    with _lifeline(plain) as line:
        if not trust.proved(line, secret, leader=False):
            raise NearflowError(f"what listens at {leader} is not a leader with the same {trust.SECRET}")
        try:
            line.send(hello)
            plan = line.recv()
        except (EOFError, OSError):
            raise NearflowError(f"the leader at {leader} stopped before the flow began") from None
        yield plan, Lifelines(plan, {line: f"the leader at {leader}"})


def _reach(leader: str) -> socket.socket:
    endpoint, deadline = _endpoint(leader), time.monotonic() + _PATIENCE
    while True:
        try:
            return socket.create_connection(endpoint)
        except OSError as fault:
            if time.monotonic() > deadline or isinstance(fault, socket.gaierror):
                raise NearflowError(f"cannot reach the leader at {leader}: {fault.strerror}") from None
            time.sleep(0.2)
