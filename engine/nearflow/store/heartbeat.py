"""An engine's sign of life, and the checks that must go on while it has nothing to commit."""

import collections
import contextlib
import os
import socket
import threading
import time
from typing import Protocol

import msgspec
import redis

from nearflow.errors import NearflowError
from nearflow.store import trimming
from nearflow.store.connection import FAULTS, Connection
from nearflow.store.fence import Fence

BEAT_SECONDS = 1
LAPSE_SECONDS = 5

_BEAT = """#!lua flags=allow-oom
local fence = redis.call('HGET', KEYS[1], 'fence')
if fence == ARGV[1] then
  if ARGV[2] == '' then redis.call('DEL', KEYS[2]) else redis.call('SET', KEYS[2], ARGV[2], 'EX', ARGV[3]) end
end
return fence
"""


class Pulse(msgspec.Struct, frozen=True):
    """The value of `Keys.engine`."""

    host: str
    pid: int
    beat: int
    rate: float  # Events committed a second, over the last few seconds.
    lag: int  # Kafka messages that it has yet to read.
    progress: float | None  # The share of its input file that it has read.


class Reading(Protocol):
    def lag(self) -> int: ...

    def progress(self) -> float | None: ...


def refuse_eviction(connection: Connection) -> None:
    """A `volatile-` policy passes: no key that holds the collection has an expiry."""
    for node in connection.nodes():
        if (policy := node.info("memory").get("maxmemory_policy", "")).startswith("allkeys"):
            raise NearflowError(
                f"{connection.shown} has the eviction policy {policy}, which can drop a collection's keys; "
                "set its maxmemory-policy to noeviction"
            )


class Heartbeat:
    """Beats on a thread of its own until it is closed."""

    def __init__(self, fence: Fence, retain: int, reading: Reading) -> None:
        self.events = 0  # The engine adds those that it commits.
        self._fence, self._connection, self._retain, self._reading = fence, fence.connection, retain, reading
        self._recent = collections.deque([(time.monotonic(), 0)], maxlen=LAPSE_SECONDS)
        self._failure: NearflowError | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise the reason why this engine must stop, if a beat has found one."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()
        self._thread.join(LAPSE_SECONDS)

    def _run(self) -> None:
        beat = 0
        while not self._closed.is_set() and not self._failure:
            try:
                self._beat(beat)
            except redis.ReadOnlyError:
                self._connection.revive()
            except FAULTS:
                pass  # Whoever needs the server waits for it, and says so.
            except NearflowError as failure:
                self._failure = failure
            beat += 1
            self._closed.wait(BEAT_SECONDS)
        with contextlib.suppress(*FAULTS):
            if self._show(b"") == self._fence.value:
                trimming.trim_now(self._connection, self._retain, trimming.INPUT_BYTES)

    def _beat(self, beat: int) -> None:
        now, (then, before) = time.monotonic(), self._recent[0]
        self._recent.append((now, self.events))
        rate = (self.events - before) / max(now - then, BEAT_SECONDS)
        pulse = Pulse(
            socket.gethostname(), os.getpid(), beat, round(rate, 1), self._reading.lag(), self._reading.progress()
        )
        self._fence.check(self._show(msgspec.json.encode(pulse)))
        trimming.trim_now(self._connection, self._retain, trimming.INPUT_BYTES)
        refuse_eviction(self._connection)

    def _show(self, pulse: bytes) -> bytes | None:
        keys = self._connection.keys
        node = self._connection.node(keys.control)
        stored: bytes | None = node.eval(_BEAT, 2, keys.control, keys.engine, self._fence.value, pulse, LAPSE_SECONDS)
        return stored
