"""A recording as a source."""

import dataclasses
from typing import Any

from nearflow.chunks import CHUNK_BYTES, Chunk, Part
from nearflow.errors import NearflowError, UsageError
from nearflow.formats import recording
from nearflow.formats.feed import Feed
from nearflow.formats.reader import sliced
from nearflow.options import Options, flag

# These say how a snapshot's vectors are to be read.
_BOUND_BY_ITEMS = ("vectors", "dtype", "dim")


class RecordedSource:
    """Gives the snapshot, then the events. What waited for the watermark when the run stopped stays unanswered."""

    def __init__(self, feed: Feed, given: Options) -> None:
        self._feed = feed
        recorded = recording.read_header(feed)
        self._chunks = recording.read_chunks(feed)
        self._fault: NearflowError | None = None
        self._next = next(self._chunks, None)
        if given.reference is not None:
            raise UsageError(f"{feed.name} is a recording, which holds its own reference set; leave out --reference")
        if self._next is not None and self._next.snapshot is not None:
            for name in given.given.intersection(_BOUND_BY_ITEMS):
                if recorded.get(name, getattr(given, name)) != getattr(given, name):
                    raise UsageError(f"{flag(name)} cannot change: {feed.name} starts with items that are stored")
        self.options = given.updated(**_defaults(recorded, given, feed.name))

    def read(self, limit: int, wait: float) -> Chunk:
        if (first := self._next) is None:
            if self._fault:
                raise self._fault
            return Chunk(end=True, release=False)
        if first.snapshot is not None:
            self._advance()
            return first
        # A live run commits a few events at a time, and a replay is faster in large chunks.
        parts: list[Part] = []
        stop = self._feed.position + CHUNK_BYTES
        while (chunk := self._next) is not None:
            taken, rest = _split(chunk, limit)
            parts += taken
            limit -= sum(map(len, taken))
            if rest:
                self._next = dataclasses.replace(chunk, parts=rest, active=None)
                break
            self._advance()
            if chunk.release:
                return Chunk(parts, active=first.active, release=True)
            if not limit or self._feed.position >= stop or (self._next is not None and self._next.active is not None):
                break
        return Chunk(parts, active=first.active)

    def progress(self) -> float | None:
        return self._feed.progress()

    def close(self) -> None:
        self._feed.close()

    def _advance(self) -> None:
        """Damage is reported only after all that comes before it has been given."""
        try:
            self._next = next(self._chunks, None)
        except NearflowError as fault:
            self._next, self._fault = None, fault


def _split(chunk: Chunk, count: int) -> tuple[list[Part], list[Part]]:
    """The parts that hold the first `count` events, and those that hold the rest."""
    for number, part in enumerate(chunk.parts):
        if len(part) > count:
            head = [*chunk.parts[:number], sliced(part, 0, count)] if count else list(chunk.parts[:number])
            return head, [sliced(part, count, len(part)), *chunk.parts[number + 1 :]]
        count -= len(part)
    return list(chunk.parts), []


def _defaults(recorded: dict[str, Any], given: Options, name: str) -> dict[str, Any]:
    """The recorded options that the user has not overridden, less those that go only with an overridden one."""
    from nearflow.metrics import BUILT_IN

    dropped = set(given.settled)
    metric = recorded.get("metric")
    if "metric" not in given.given and metric not in BUILT_IN:
        raise UsageError(
            f"{name} was recorded with the custom metric {metric!r}, and a recording never chooses code to run; "
            "if you trust it, name it with --metric"
        )
    if "metric" in given.given and given.metric != metric:
        dropped |= {"p", "covariance"}
    return {option: value for option, value in recorded.items() if option not in dropped}
