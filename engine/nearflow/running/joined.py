"""Live sources: several as one, and one that outlasts its server."""

import dataclasses
import queue
import threading
import time
from collections.abc import Mapping

from nearflow.chunks import Chunk, Source
from nearflow.store.connection import FAULTS
from nearflow.store.patience import Outage, Patience

_POLL_SECONDS = 0.05


class Joined:
    """Reads each source on a thread of its own, one chunk ahead, so that a silent one delays no other.

    `active` says what holds the watermark back for each source until it reports for itself; None without a watermark.
    A source that starts with nothing there holds nothing back until its first event.
    """

    def __init__(self, sources: Mapping[str, Source], active: Mapping[str, frozenset[str]] | None) -> None:
        self._active = None if active is None else dict(active)
        self._unheard = {name for name, partitions in (active or {}).items() if not partitions}
        self._told: frozenset[str] | None = None
        self._chunks: queue.SimpleQueue[tuple[str, Chunk | Exception]] = queue.SimpleQueue()
        self._turns = {name: threading.Semaphore() for name in sources}
        self._limit = 1
        self._closed = threading.Event()
        self._sources = sources
        self._threads: list[threading.Thread] = []

    def read(self, limit: int, wait: float) -> Chunk | None:
        self._limit = limit
        if not self._threads:
            self._threads = [threading.Thread(target=self._feed, args=[name], daemon=True) for name in self._sources]
            for thread in self._threads:
                thread.start()
        try:
            name, chunk = self._chunks.get(timeout=wait)
        except queue.Empty:
            return None
        if isinstance(chunk, Exception):
            raise chunk
        self._turns[name].release()
        return dataclasses.replace(chunk, active=self._united(name, chunk))

    def close(self) -> None:
        """The sources stay open, for their owner to close."""
        self._closed.set()
        for turn in self._turns.values():
            turn.release()
        for thread in self._threads:
            thread.join()

    def _feed(self, name: str) -> None:
        try:
            while self._turns[name].acquire() and not self._closed.is_set():
                if (chunk := self._sources[name].read(self._limit, _POLL_SECONDS)) is None:
                    self._turns[name].release()
                else:
                    self._chunks.put((name, chunk))
        except Exception as fault:
            self._chunks.put((name, fault))

    def _united(self, name: str, chunk: Chunk) -> frozenset[str] | None:
        if self._active is None:
            return None
        if chunk.active is not None:
            self._active[name] = chunk.active
        if chunk.parts:
            self._unheard.discard(name)
        was = self._told
        self._told = frozenset().union(*(each for source, each in self._active.items() if source not in self._unheard))
        return None if self._told == was else self._told


class Idling:
    """Has a followed file report itself idle once it has been read to its end, and silent for `seconds`."""

    def __init__(self, source: Source, partition: str, seconds: float) -> None:
        self._source, self._partition, self._seconds = source, partition, seconds
        self._heard_at: float | None = time.monotonic()  # None while it is idle.

    def read(self, limit: int, wait: float) -> Chunk | None:
        if (chunk := self._source.read(limit, wait)) is not None and chunk.parts:
            self._heard_at = time.monotonic()
            return dataclasses.replace(chunk, active=frozenset([self._partition]))
        if chunk is None and self._heard_at is not None and time.monotonic() - self._heard_at > self._seconds:
            self._heard_at = None
            return Chunk(active=frozenset())
        return chunk

    def close(self) -> None:
        self._source.close()


class Reconnecting:
    """A source in Redis that is merely silent while its server is away."""

    def __init__(self, source: Source, patience: Patience) -> None:
        self._source, self._outage = source, Outage(patience)

    def read(self, limit: int, wait: float) -> Chunk | None:
        try:
            chunk = self._source.read(limit, wait)
        except FAULTS as fault:
            self._outage.bear(fault)
            return None
        self._outage.end()
        return chunk

    def close(self) -> None:
        self._source.close()
