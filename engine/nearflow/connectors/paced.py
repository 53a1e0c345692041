"""Events let through at the pace of their own times."""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from nearflow.chunks import Chunk, Part, Record, Source
from nearflow.formats.reader import sliced
from nearflow.options import Options
from nearflow.stream.times import instant

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Measured(Source, Protocol):
    def progress(self) -> float | None:
        """The share of the input that has been read, where that is known."""


class PacedSource:
    """Holds each event until its time, counted from the first one's and divided by `speed`, has passed.

    Order never changes: an event with no time, or with an earlier one, follows the one before it at once.
    """

    def __init__(self, source: Measured, options: Options, speed: float) -> None:
        self._source, self._options, self._speed = source, options, speed
        self._pieces: deque[tuple[float, Chunk]] = deque()  # Each with the moment at which it is due.
        self._origin: tuple[int, float] | None = None  # The first event time, and when it was let through.
        self._warned = False

    def read(self, limit: int, wait: float) -> Chunk | None:
        deadline = time.monotonic() + wait
        if not self._pieces:
            chunk = self._source.read(limit, wait)
            if chunk is None or not chunk.parts:
                return chunk
            self._schedule(chunk)
        time.sleep(max(0.0, min(self._pieces[0][0], deadline) - time.monotonic()))
        now, due = time.monotonic(), list[Chunk]()
        while self._pieces and self._pieces[0][0] <= now and len(due) < limit:
            due.append(self._pieces.popleft()[1])
        if not due:
            return None
        parts = [part for piece in due for part in piece.parts]
        return Chunk(parts, active=due[0].active, end=due[-1].end, release=due[-1].release)

    def progress(self) -> float | None:
        return self._source.progress()

    def close(self) -> None:
        self._source.close()

    def _schedule(self, chunk: Chunk) -> None:
        """Cut a chunk into one piece for each event, and one for its end."""
        active = chunk.active
        for part in chunk.parts:
            for row, moment in enumerate(self._times(part)):
                self._pieces.append((self._due(moment), Chunk([sliced(part, row, row + 1)], active=active)))
                active = None
        self._pieces.append((0.0, Chunk(end=chunk.end, release=chunk.release)))
        if self._origin is None and not self._warned and not all(part.reference for part in chunk.parts):
            self._warned = True
            logging.getLogger("nearflow").warning(
                "warning: --speed paces by the field %r, but the first events have no time", self._options.time_field
            )

    def _due(self, moment: int | None) -> float:
        if moment is None:
            return 0.0
        self._origin = self._origin or (moment, time.monotonic())
        return self._origin[1] + (moment - self._origin[0]) / 1e6 / self._speed

    def _times(self, part: Part) -> Sequence[int | None]:
        """A recording of a live stream is paced as it arrived."""
        if part.reference:
            return [None] * len(part)
        if part.stamps is not None:
            return part.stamps
        if part.records is not None:
            return list(map(self._time, part.records))
        columns = part.columns or {}
        values = columns.get(self._options.time_field) or columns.get("time") or [None] * len(part)
        return [self._time({"time": value}) for value in values]

    def _time(self, record: Record) -> int | None:
        try:
            fields: Any = _fields(record) if isinstance(record, bytes) else record
            if not isinstance(fields, Mapping):
                return None
            value = fields.get(self._options.time_field, fields.get("time"))
            value = msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
            return instant(value, self._options.time_unit)
        except (ValueError, RecursionError):
            return None  # It has no time, or the dataflow will reject it.
