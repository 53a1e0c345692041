"""Faults at chosen steps. A step is one send to Redis, or one write or sync of a file."""

import contextlib
import os
import random
import socket
import threading
from collections.abc import Callable, Iterator
from unittest import mock

import redis
from redis.connection import AbstractConnection

from nearflow.connectors import appending

# How much of the step happens, then whether the process lives to see the error.
CUTS = [f"{how}, {then}" for how in ("unsent", "torn", "unanswered") for then in ("reconnect", "crash")]
USURPED = "paused while a successor runs"
# How often these are sent depends on what a pool holds, so they would make a seed's steps vary.
_HANDSHAKES = (b"SETINFO", b"HELLO", b"\r\nCLUSTER\r\n", b"\r\nCOMMAND\r\n")


class Crash(BaseException):
    """The process is dead: nothing that its cleanup tries has any effect."""


class Saboteur:
    """`plan` gives the fault, if any, for each step by its number. Only the thread that made this is touched."""

    def __init__(self, plan: Callable[[int], str | None], rng: random.Random, usurp: Callable[[], None]) -> None:
        self._plan, self._rng, self._usurp = plan, rng, usurp
        self._thread = threading.current_thread()
        self.steps = 0
        self.struck: list[str] = []
        self.dead = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        send = AbstractConnection.send_packed_command

        def sending(connection, command, check_health=True):
            data = b"".join(command)
            if any(word in data[:60] for word in _HANDSHAKES) or not (fault := self._step()):
                return send(connection, command, check_health)
            # The server runs all that it has got before it sees the end of the connection.
            send(connection, [self._part(data, fault)], check_health)
            with contextlib.suppress(ConnectionError):
                connection._sock.shutdown(socket.SHUT_WR)
                while connection._sock.recv(2**16):
                    pass
            connection.disconnect()
            self.dead = fault.endswith("crash")
            raise Crash if self.dead else redis.ConnectionError("cut by the simulator")

        files = mock.Mock(wraps=os, path=os.path, O_RDWR=os.O_RDWR, O_CREAT=os.O_CREAT, O_RDONLY=os.O_RDONLY)
        files.pwrite, files.fsync = self._pwrite, self._fsync
        with (
            mock.patch.object(AbstractConnection, "send_packed_command", sending),
            mock.patch.object(appending, "os", files),
        ):
            yield

    def _pwrite(self, file: int, data: memoryview, offset: int) -> int:
        if not (fault := self._step()):
            return os.pwrite(file, data, offset)
        written = os.pwrite(file, self._part(bytes(data), fault), offset)
        self.dead = fault.endswith("crash")
        if self.dead:
            raise Crash
        return written

    def _fsync(self, file: int) -> None:
        if (self._step() or "").endswith("crash"):
            self.dead = True
            raise Crash

    def _part(self, data: bytes, fault: str) -> bytes:
        return data[
            : {"unsent": 0, "torn": self._rng.randrange(len(data)), "unanswered": len(data)}[fault.split(",")[0]]
        ]

    def _step(self) -> str | None:
        if threading.current_thread() is not self._thread:
            return None
        if self.dead:
            raise Crash
        self.steps += 1
        if fault := self._plan(self.steps):
            self.struck.append(f"step {self.steps}: {fault}")
        if fault == USURPED:
            self._usurp()
            return None
        return fault
