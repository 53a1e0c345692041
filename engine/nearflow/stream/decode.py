"""The first stage: records as they arrived become events, each either well formed or rejected."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from itertools import compress, groupby, islice

from msgspec.structs import replace

from nearflow import limits
from nearflow.chunks import Chunk, Part, Record, Unreadable
from nearflow.errors import BadEvent, UsageError
from nearflow.options import Options, microseconds
from nearflow.stream import times
from nearflow.stream.cohorts import Cohort, as_json, cohorts
from nearflow.stream.events import NO_TIME, Event
from nearflow.stream.fields import FieldReader, needs_vector
from nearflow.stream.packing import Packing
from nearflow.stream.vector_reader import VectorReader
from nearflow.vectors import Array


@dataclasses.dataclass(frozen=True, slots=True)
class Decoded:
    chunk: Chunk
    events: list[list[Event]]  # For each part.


def _record(part: Part, row: int) -> Record:
    if part.records is not None:
        return part.records[row]
    return {name: column[row] for name, column in (part.columns or {}).items()}


def keep_text(event: Event, part: Part, row: int) -> None:
    """Note what a rejection needs to show of an event."""
    record = _record(part, row)
    if isinstance(record, Unreadable):
        text = record.text.encode(errors="replace")
    elif isinstance(record, bytes):
        text = record.strip()
    else:
        fields = record if part.vectors is None else {**record, "vector": part.vectors[row, : limits.DENSE_VALUES]}
        try:
            text = as_json(fields)
        except (TypeError, ValueError, RecursionError):
            text = repr(record).encode(errors="replace")
    event.text = text[: limits.KEPT_TEXT_BYTES].decode(errors="replace")
    # An event with JSON text of its own is known by it, so its output is the same from a file as from a stream.
    if part.lines is not None and not isinstance(record, bytes):
        event.line = part.lines[row]


def _manner(part: Part) -> object:
    """Equal for parts whose records can be read together, as those of many single requests are."""
    return object() if part.records is None else (part.op, part.read_at, part.vectors is None, part.stamps is None)


def _joined(parts: Sequence[Part]) -> Part:
    """Of its `vectors`, only whether it has any still holds."""
    if len(parts) == 1:
        return parts[0]
    records = [record for part in parts for record in part.records or ()]
    stamps = None if parts[0].stamps is None else [stamp for part in parts for stamp in part.stamps or ()]
    return dataclasses.replace(parts[0], records=records, stamps=stamps)


class Decoder:
    """Checks all that can be checked of an event without knowing the others."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._fields = FieldReader(options)
        self._vectors = VectorReader(Packing(options.vectors, options.dtype), options.metric)
        self._first_table: tuple[str, Sequence[str]] | None = None

    def decode(self, chunk: Chunk) -> Decoded:
        events = []
        for _, run in groupby(chunk.parts, _manner):
            parts = list(run)
            read = iter(self._read(_joined(parts)))
            for part in parts:
                events.append(list(islice(read, len(part))))
                if part.guessed:
                    self._check_order(part)
                if part.vectors is not None:
                    self._attach(events[-1], part.vectors)
        self._vectors.finish()
        return Decoded(chunk, events)

    def _read(self, part: Part) -> list[Event]:
        records = part.records if part.vectors is not None and self._options.clock == "event" else None
        if not records or {*map(type, records)} != {bytes} or len(texts := list(set(records))) == len(records):
            return self._events(part)
        # Beside a matrix, the rest of each event is often the same text.
        alike = dict(zip(texts, self._events(dataclasses.replace(part, records=texts)), strict=True))
        return list(map(replace, map(alike.__getitem__, records)))

    def _check_order(self, part: Part) -> None:
        origin, first = self._first_table = self._first_table or (part.origin, part.guessed)
        if part.guessed != first and set(part.guessed) == set(first):
            raise UsageError(
                f"{part.origin} has the columns of {origin} in another order; name them with --vector-field"
            )

    def _attach(self, events: list[Event], matrix: Array) -> None:
        rows = list(map(needs_vector, events))
        taking = list(compress(events, rows))
        try:
            if taking:
                self._vectors.add_matrix(taking, matrix if len(taking) == len(events) else matrix[rows])
        except BadEvent as fault:
            for event in taking:
                event.reject(str(fault))

    def _events(self, part: Part) -> list[Event]:
        events = [Event() for _ in range(len(part))]
        if part.stamps is not None and self._options.clock == "arrival":
            stamps = Cohort(events, {}).read(partial(times.instant, unit="us"), part.stamps)
            for event, stamp in zip(events, stamps, strict=True):
                event.time = NO_TIME if stamp is None else stamp
        for cohort in cohorts(part, events, self._options.vector_field):
            vectors = self._fields.read(cohort, part.op or self._options.op)
            if part.read_at is not None:
                self._check_ahead(cohort.events, part.read_at)
            if part.vectors is None and vectors is not None:
                self._vectors.add(cohort.events, vectors)
            elif part.vectors is None:
                for event in filter(needs_vector, cohort.events):
                    event.reject(f"op {event.op} needs a vector, in the field {self._options.vector_field!r}")
        return events

    def _check_ahead(self, events: Sequence[Event], read_at: int) -> None:
        ahead = self._options.max_ahead
        latest = read_at + microseconds(ahead)
        for event in events:
            if event.time > latest:
                event.reject(
                    f"time {times.shown(event.time)} is more than --max-ahead ({ahead.total_seconds():g}s) "
                    "ahead of the time at which the event was read"
                )
