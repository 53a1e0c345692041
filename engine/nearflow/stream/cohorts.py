"""A part's records as columns of JSON values. A column is read in far less time than as many single events."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from nearflow import limits
from nearflow.chunks import Part, Record, Unreadable, is_flat
from nearflow.errors import BadEvent
from nearflow.stream.events import Event

# What reading an event can raise through a fault of the event's own.
_UNREADABLE = (BadEvent, msgspec.DecodeError, RecursionError, UnicodeError)

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode = msgspec.json.Decoder().decode
_NULL = len("null")
_AS_THEY_ARE = {str, int, float, bool, type(None)}


def _cause_of(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return f"the event is nested deeper than the limit of {limits.DEPTH}"
    if isinstance(fault, UnicodeError):
        return "the event's text is not valid UTF-8"
    if isinstance(fault, msgspec.ValidationError):
        return "an event must be a JSON object" if "`object`" in str(fault) else "a number is too large for float64"
    return f"not valid JSON ({fault})" if isinstance(fault, msgspec.DecodeError) else str(fault)


def _builtin(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.ndarray | np.generic) and not np.iscomplexobj(value):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


as_json = msgspec.json.Encoder(enc_hook=_builtin).encode


@dataclass(slots=True)
class Cohort:
    """Events that have the same fields, with a column for each."""

    events: Sequence[Event]
    columns: dict[str, Sequence[Any]]

    def read(self, reader: Callable[[Any], Any], values: Sequence[Any]) -> Sequence[Any]:
        """Like `attempt` for each event, and faster while none fails."""
        try:
            return list(map(reader, values))
        except _UNREADABLE:
            return [attempt(event, reader, value) for event, value in zip(self.events, values, strict=True)]

    def reject(self, cause: str) -> None:
        for event in self.events:
            event.reject(cause)

    def split_by(self, labels: Sequence[Any]) -> Iterator[tuple[Any, "Cohort"]]:
        """The events of each label."""
        if len(set(labels)) == 1:
            yield labels[0], self
            return
        places: defaultdict[Any, list[int]] = defaultdict(list)
        for place, label in enumerate(labels):
            places[label].append(place)
        for label, own in places.items():
            columns: dict[str, Sequence[Any]] = {name: [each[n] for n in own] for name, each in self.columns.items()}
            yield label, Cohort([self.events[n] for n in own], columns)


def attempt(event: Event, reader: Callable[[Any], Any], value: Any) -> Any:
    """What `reader` makes of an event's value. If it fails, the event is rejected and this gives None."""
    try:
        return reader(value)
    except _UNREADABLE as fault:
        event.reject(_cause_of(fault))
        return None


def cohorts(part: Part, events: list[Event], vector_field: str) -> Iterator[Cohort]:
    """Those of the part's events that can be read, less their nulls. Vectors stay as they are, for a faster reader."""
    whole = [Cohort(events, dict(part.columns or {}))] if part.records is None else _by_names(part.records, events)
    for cohort in whole:
        for name, column in cohort.columns.items():
            cohort.columns[name] = _json_values(cohort, column, name == vector_field)
        for error, some in cohort.split_by([event.error for event in cohort.events]):
            if not error:
                yield from _without_nulls(some)


def _by_names(records: Sequence[Record], events: list[Event]) -> Iterator[Cohort]:
    every = Cohort(events, {})
    plain = {*map(type, records)} == {bytes} and max(map(len, records)) <= limits.LINE_BYTES
    objects = every.columns[""] = every.read(_split if plain else _fields, records)
    for names, some in every.split_by([each if each is None else tuple(each) for each in objects]):
        if names is not None:
            columns = zip(*map(dict.values, some.columns[""]), strict=True)
            yield Cohort(some.events, dict(zip(map(str, names), columns, strict=True)))


def _fields(record: Record) -> dict[str, Any]:
    if isinstance(record, Unreadable):
        raise BadEvent(record.error)
    if not isinstance(record, bytes):
        return record if type(record) is dict else dict(record)
    if len(record) > limits.LINE_BYTES:
        raise BadEvent(f"the event is longer than the limit of {limits.LINE_BYTES // 2**20} MiB")
    return _split(record)


def _json_values(cohort: Cohort, column: Sequence[Any], are_vectors: bool) -> Sequence[Any]:
    kinds = {*map(type, column)}
    if kinds <= _AS_THEY_ARE:
        return column
    if kinds == {msgspec.Raw} and not are_vectors:
        return cohort.read(_decode, column)
    if kinds == {msgspec.Raw} and min(map(len, column)) > _NULL:
        return column
    return cohort.read(_vector_value if are_vectors else _json_value, column)


def _vector_value(value: Any) -> Any:
    if isinstance(value, np.ndarray) or (type(value) is msgspec.Raw and len(value) > _NULL):
        return value
    if isinstance(value, list | tuple) and is_flat(value):
        return value if isinstance(value, list) else list(value)
    return _json_value(value)


def _json_value(value: Any) -> Any:
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.generic) and type(plain := value.tolist()) in _AS_THEY_ARE:
        return plain
    try:
        return value.total_seconds() if isinstance(value, timedelta) else _decode(as_json(value))
    except TypeError as fault:
        raise BadEvent(str(fault)) from None


def _without_nulls(cohort: Cohort) -> Iterator[Cohort]:
    gapped = [name for name, column in cohort.columns.items() if type(None) in map(type, column)]
    if not gapped:
        yield cohort
        return
    nulls = [[value is None for value in cohort.columns[name]] for name in gapped]
    for missing, some in cohort.split_by(list(zip(*nulls, strict=True))):
        for name in compress(gapped, missing):
            del some.columns[name]
        yield some
