"""Waiting out a Redis that is away or full."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import redis

from nearflow.errors import NearflowError
from nearflow.store.connection import FAULTS, PASSING, Connection, understood

T = TypeVar("T")

_QUIET_SECONDS = 1
_SECONDS_AFTER_STOP = 3
_log = logging.getLogger("nearflow")


@dataclass(frozen=True)
class Patience:
    """Repeats a step, which must be safe to repeat, for `seconds`, or until shortly after `stop` is set."""

    connection: Connection
    seconds: float = 30
    stop: threading.Event = field(default_factory=threading.Event)

    def __call__(self, step: Callable[[], T]) -> T:
        outage = Outage(self)
        while True:
            try:
                result = step()
            except FAULTS as fault:
                outage.bear(fault)
            else:
                outage.end()
                return result


class Outage:
    """One stretch of faults."""

    def __init__(self, patience: Patience) -> None:
        self._patience, self._shown = patience, patience.connection.shown
        self._began: float | None = None
        self._warned = False

    def bear(self, fault: Exception) -> None:
        """Pause before the next try, or raise if the fault will not pass or has lasted too long."""
        trouble, seconds = self._trouble(fault), self._patience.seconds
        self._began = self._began or time.monotonic()
        waited = time.monotonic() - self._began
        if waited > (min(seconds, _SECONDS_AFTER_STOP) if self._patience.stop.is_set() else seconds):
            raise NearflowError(f"{trouble}; nothing is half written, and a rerun resumes") from None
        if waited > _QUIET_SECONDS and not self._warned:
            _log.warning("waiting: %s", trouble)
            self._warned = True
        time.sleep(min(waited, 0.5))
        self._patience.connection.revive()

    def end(self) -> None:
        if self._warned:
            _log.warning("%s is back; going on", self._shown)
        self._began, self._warned = None, False

    def _trouble(self, fault: Exception) -> str:
        if isinstance(fault, redis.OutOfMemoryError):
            return f"{self._shown} is out of memory: raise its maxmemory, or lower --retain"
        if str(fault).startswith("MISCONF"):
            return f"{self._shown} cannot write to its disk: make room there"
        if isinstance(understood(fault), PASSING):
            return f"cannot reach {self._shown} ({str(fault).rstrip('.')})"
        raise fault
