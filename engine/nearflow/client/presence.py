"""Whether an engine is there to answer."""

import math
import time

from nearflow.client.faults import NoEngine, Timeout
from nearflow.errors import NearflowError
from nearflow.store.connection import PASSING, Connection

RETRY_SECONDS = 0.05
_TRUSTED_SECONDS = 0.5
_RECONNECT_SECONDS = 1.0
_GRACE_SECONDS = 5.0  # Enough for an engine that was just started to announce itself.
_QUEUED = "what was sent stays queued, and takes effect when one starts"


class Presence:
    """A reply proves that the engine is alive, so a busy client never has to ask."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._seen_at = -math.inf
        self._missed_at: float | None = None

    @property
    def known(self) -> bool:
        return time.monotonic() - self._seen_at < _TRUSTED_SECONDS

    def seen(self) -> None:
        self._seen_at, self._missed_at = time.monotonic(), None

    def require(self, timeout: float) -> None:
        """Call this before sending, so that a call with no engine has no effect."""
        if not self.known and not self.appears(min(timeout, _GRACE_SECONDS)):
            raise self._absent("start one with `nearflow run`")

    def appears(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        patience = max(deadline, time.monotonic() + _RECONNECT_SECONDS)
        with self._connection.explained():
            while True:
                try:
                    if self._connection.engine_alive():
                        self.seen()
                        return True
                    if time.monotonic() >= deadline:
                        return False
                except PASSING:
                    if time.monotonic() >= patience:
                        raise
                    self._connection.revive()
                time.sleep(RETRY_SECONDS)

    def check(self) -> None:
        """Call this now and then while a reply is overdue. It raises once the engine has been gone for a while."""
        if not self.appears(0):
            self._missed_at = self._missed_at or time.monotonic()
            if time.monotonic() - self._missed_at > _GRACE_SECONDS:
                raise self._absent(_QUEUED)

    def _absent(self, then: str) -> NoEngine:
        connection = self._connection
        return NoEngine(f"no engine is running on collection {connection.keys.name!r} in {connection.shown}; {then}")

    def silence(self, seconds: float) -> NearflowError:
        """The error for a reply that never came."""
        if self._missed_at:
            return self._absent(_QUEUED)
        return Timeout(f"no reply within {seconds:g} s: the engine is behind or has stopped; it may yet apply the call")
