"""The first stage: records as they arrived become events, each either well formed or rejected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from nearflow import limits
from nearflow.chunks import Chunk, Part, Record, Unreadable
from nearflow.errors import BadEvent, UsageError
from nearflow.options import Options, microseconds
from nearflow.stream import times
from nearflow.stream.events import Event
from nearflow.stream.fields import UNREADABLE, FieldReader, cause_of, needs_vector
from nearflow.stream.packing import Packing
from nearflow.stream.vector_reader import VectorReader
from nearflow.vectors import Array

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode = msgspec.json.Decoder().decode
_NULL = len("null")
_AS_THEY_ARE = {str, int, float, bool}


def _builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(enc_hook=_builtin).encode


@dataclass(frozen=True, slots=True)
class Decoded:
    chunk: Chunk
    events: list[list[Event]]  # For each part.


def _records(part: Part) -> Sequence[Record]:
    if part.records is not None:
        return part.records
    if not part.columns:
        return [b"{}"] * len(part)
    return [dict(zip(part.columns, row, strict=True)) for row in zip(*part.columns.values(), strict=True)]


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
            text = _encode(fields)
        except (TypeError, ValueError, RecursionError):
            text = repr(record).encode(errors="replace")
    event.text = text[: limits.KEPT_TEXT_BYTES].decode(errors="replace")
    # An event with JSON text of its own is known by it, so its output is the same from a file as from a stream.
    if part.lines is not None and not isinstance(record, bytes):
        event.line = part.lines[row]


class Decoder:
    """Checks all that can be checked of an event without knowing the others."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._fields = FieldReader(options)
        self._vectors = VectorReader(Packing(options.vectors, options.dtype), options.metric)
        self._first_table: tuple[str, Sequence[str]] | None = None

    def decode(self, chunk: Chunk) -> Decoded:
        events = [self._part(part) for part in chunk.parts]
        self._vectors.finish()
        return Decoded(chunk, events)

    def _part(self, part: Part) -> list[Event]:
        if part.guessed:
            self._check_order(part)
        records = _records(part)
        if part.vectors is not None and self._options.clock == "event" and {*map(type, records)} == {bytes}:
            # Beside a matrix, the rest of each event is often the same text.
            alike = {record: self._event(part, 0, record) for record in set(records)}
            events = list(map(replace, map(alike.__getitem__, records)))
        else:
            events = [self._event(part, row, record) for row, record in enumerate(records)]
        if part.vectors is not None:
            self._attach(events, part.vectors)
        return events

    def _check_order(self, part: Part) -> None:
        origin, first = self._first_table = self._first_table or (part.origin, part.guessed)
        if part.guessed != first and set(part.guessed) == set(first):
            raise UsageError(
                f"{part.origin} has the columns of {origin} in another order; name them with --vector-field"
            )

    def _attach(self, events: list[Event], matrix: Array) -> None:
        rows = [row for row, event in enumerate(events) if needs_vector(event)]
        taking = [events[row] for row in rows]
        try:
            if rows:
                self._vectors.add_matrix(taking, matrix if len(rows) == len(events) else matrix[rows])
        except BadEvent as fault:
            for event in taking:
                event.reject(str(fault))

    def _event(self, part: Part, row: int, record: Record) -> Event:
        event = Event()
        stamp = part.stamps[row] if part.stamps is not None and self._options.clock == "arrival" else None
        try:
            vector = self._fields.read(event, self._values(record), part.op or self._options.op, stamp)
            if part.read_at is not None and event.time > part.read_at:
                self._check_ahead(event.time, part.read_at)
            if vector is not None and part.vectors is None:
                self._vectors.add(event, vector)
            elif part.vectors is None and needs_vector(event):
                raise BadEvent(f"op {event.op} needs a vector, in the field {self._options.vector_field!r}")
        except UNREADABLE as fault:
            event.reject(cause_of(fault))
        return event

    def _values(self, record: Record) -> dict[str, Any]:
        """The fields that are not null, as JSON values. The vector stays as it is, for a faster reader."""
        vector = self._options.vector_field
        if isinstance(record, bytes):
            if len(record) > limits.LINE_BYTES:
                raise BadEvent(f"the event is longer than the limit of {limits.LINE_BYTES // 2**20} MiB")
            fields = {}
            for name, raw in _split(record).items():
                if (value := raw if name == vector and len(raw) > _NULL else _decode(raw)) is not None:
                    fields[name] = value
            return fields
        if isinstance(record, Unreadable):
            raise BadEvent(record.error)
        try:
            return {
                str(name): value if type(value) in _AS_THEY_ARE else _json_value(value, name == vector)
                for name, value in record.items()
                if value is not None
            }
        except TypeError as fault:
            raise BadEvent(str(fault)) from None

    def _check_ahead(self, time: int, read_at: int) -> None:
        if time - read_at > microseconds(self._options.max_ahead):
            raise BadEvent(
                f"time {times.shown(time)} is more than --max-ahead ({self._options.max_ahead.total_seconds():g}s) "
                "ahead of the time at which the event was read"
            )


def _json_value(value: Any, is_vector: bool) -> Any:
    if isinstance(value, np.generic):
        return value.tolist()
    if is_vector and isinstance(value, np.ndarray):
        return value
    if is_vector and isinstance(value, list | tuple) and value and isinstance(value[0], float):
        return list(value)
    return value.total_seconds() if isinstance(value, timedelta) else _decode(_encode(value))
