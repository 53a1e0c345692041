"""Check an event's fields, all but its vector."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from nearflow import limits
from nearflow.errors import BadEvent
from nearflow.index.filtering import filters
from nearflow.options import OPS, Options, duration, microseconds
from nearflow.stream.events import DELETE, NO_TIME, OBSERVE, QUERY, TICK, UNWATCH, UPSERT, WATCH, Event, Search
from nearflow.stream.times import instant

_PLAIN = {OBSERVE, UPSERT, QUERY}  # These need only a vector.
_WRITES = {OBSERVE, UPSERT}
_STANDARD = ("id", "key", "time", "vector")
_SEARCH = {"k", "radius", "exclude", "where", "group_by", "diversity", "include", "vote", "average"}
# The fields that each op takes, beside op, id, key, time and vector.
TAKES: dict[str, set[str]] = {
    UPSERT: {"attrs", "ttl"},
    OBSERVE: _SEARCH | {"attrs", "ttl"},
    QUERY: _SEARCH | {"like", "unlike"},
    WATCH: {"k", "radius", "where", "cooldown", "ttl"},
    DELETE: set(),
    UNWATCH: set(),
    TICK: set(),
}


# What reading an event can raise through a fault of the event's own.
UNREADABLE = (BadEvent, msgspec.DecodeError, RecursionError, UnicodeError)


def cause_of(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return f"the event is nested deeper than the limit of {limits.DEPTH}"
    if isinstance(fault, UnicodeError):
        return "the event's text is not valid UTF-8"
    if isinstance(fault, msgspec.ValidationError):
        return "an event must be a JSON object" if "`object`" in str(fault) else "a number is too large for float64"
    return f"not valid JSON ({fault})" if isinstance(fault, msgspec.DecodeError) else str(fault)


def quoted(value: Any) -> str:
    text = repr(value[:80] if isinstance(value, str | list) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def name_of(field: str, value: Any) -> str:
    """An id or a key, as text."""
    if type(value) is int and value.bit_length() < 4 * limits.NAME_BYTES:
        value = str(value)
    if not isinstance(value, str):
        raise BadEvent(f"{field} must be text or an integer, not {quoted(value)}")
    if len(value if value.isascii() else value.encode()) > limits.NAME_BYTES:
        raise BadEvent(f"{field} is longer than the limit of {limits.NAME_BYTES} bytes")
    return value


def _check_depth(what: str, value: Any, depth: int = 0) -> None:
    if isinstance(value, dict | list | tuple):
        if depth == limits.DEPTH:
            raise BadEvent(f"{what} is nested deeper than the limit of {limits.DEPTH}")
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(what, each, depth + 1)


def _number(field: str, value: Any) -> float:
    if not filters.is_number(value) or not abs(value) < 1e308:
        raise BadEvent(f"{field} must be a finite number, not {quoted(value)}")
    return float(value)


def _share(field: str, value: Any) -> float:
    if not 0 <= _number(field, value) <= 1:
        raise BadEvent(f"{field} must be from 0 to 1, not {value}")
    return float(value)


def _span(field: str, value: Any) -> int:
    try:
        return microseconds(duration(value))
    except ValueError as wanted:
        raise BadEvent(f"{field} must be {wanted}, not {quoted(value)}") from None


def _listed(field: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise BadEvent(f"{field} must be a list, not {quoted(value)}")
    if len(value) > limits.LISTED_IDS:
        raise BadEvent(f"{field} has {len(value):,} entries; the limit is {limits.LISTED_IDS:,}")
    return value


def _ids(field: str, value: Any) -> list[str]:
    return [name_of(f"an id in {field}", each) for each in _listed(field, value)]


def _attribute(field: str, value: Any) -> str:
    if not isinstance(value, str):
        raise BadEvent(f"{field} must name an attribute, not {quoted(value)}")
    return value


def _attributes(field: str, value: Any) -> list[str]:
    return [_attribute(f"each entry of {field}", each) for each in _listed(field, value)]


def _filter(_: str, value: Any) -> Any:
    _check_depth("the filter", value)
    if len(filters.names(filters.parse(value))) > limits.FILTERED_NAMES:
        raise BadEvent(f"the filter names more attributes than the limit of {limits.FILTERED_NAMES}")
    return value


_SEARCH_READERS: dict[str, Callable[[str, Any], Any]] = {
    "radius": _number,
    "diversity": _share,
    "cooldown": _span,
    "where": _filter,
    "include": _attributes,
    **dict.fromkeys(["exclude", "like", "unlike"], _ids),
    **dict.fromkeys(["group_by", "vote", "average"], _attribute),
}


class FieldReader:
    """Fills an `Event` from its fields, or raises `BadEvent`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._own = {name: standard for standard, name in options.field_names.items() if name != standard}
        self._ttl = None if options.ttl is None else microseconds(options.ttl)

    def read(self, event: Event, fields: dict[str, Any], op: str, stamp: int | None) -> Any:
        """Consumes `fields`, which holds no nulls, and returns the vector as given. `stamp` replaces the time."""
        if self._own:
            named = {standard: fields.pop(name) for name, standard in self._own.items() if name in fields}
            # A standard name counts only where the user's own is absent.
            named |= {name: fields.pop(name) for name in _STANDARD if name in fields and name not in named}
        else:
            named = fields
        self._identify(event, named, stamp)
        vector = named.pop("vector", None)
        op = fields.pop("op", op)
        if not isinstance(op, str) or op not in TAKES:
            raise BadEvent(f"unknown op {quoted(op)}; use one of {', '.join(OPS)}")
        event.op, event.k = op, self._options.k
        ttl = self._ttl if op in _WRITES else None
        if fields:
            taken = {name: fields.pop(name) for name in list(fields) if name in TAKES[op]}
            ttl = _span("ttl", taken.pop("ttl")) if "ttl" in taken else ttl
            self._read_rest(event, fields, taken)
        elif op == WATCH:
            self._read_search(event, {})
        if ttl is not None or op not in _PLAIN or event.search:
            self._check_needs(event, ttl, vector is not None)
        return vector

    def _identify(self, event: Event, named: dict[str, Any], stamp: int | None) -> None:
        """These come first, so that a rejection can repeat them."""
        if "id" in named:
            event.id = name_of("id", named.pop("id"))
            if not event.id:
                raise BadEvent("id is empty; leave it out to have one made")
        if "key" in named:
            event.key = name_of("key", named.pop("key"))
        if "time" in named:
            given = named.pop("time")
            event.time, event.given_time = instant(given, self._options.time_unit), given
        if stamp is not None:
            event.time = instant(stamp, "us")

    def _read_rest(self, event: Event, extra: dict[str, Any], taken: dict[str, Any]) -> None:
        if event.op in _WRITES:
            event.attrs = self._attrs(extra, taken.pop("attrs", {}))
        elif extra:
            name = next(iter(extra))
            close = difflib.get_close_matches(name[:80], [*sorted(TAKES[event.op]), "vector", "id", "key", "time"], 1)
            hint = f"; did you mean {close[0]!r}?" if close and close[0] != name else ""
            raise BadEvent(f"op {event.op} takes no field {quoted(name)}{hint}")
        if taken or event.op == WATCH:
            self._read_search(event, taken)

    def _attrs(self, extra: dict[str, Any], own: Any) -> bytes | None:
        if not isinstance(own, Mapping):
            raise BadEvent(f"attrs must be an object, not {quoted(own)}")
        attrs = extra | {name: value for name, value in own.items() if value is not None} if own else extra
        if self._options.attrs is not None:
            attrs = {name: value for name, value in attrs.items() if name in self._options.attrs}
        if not attrs:
            return None
        text = msgspec.json.encode(attrs)
        if text.count(b"[") + text.count(b"{") > limits.DEPTH:
            _check_depth("an attribute", attrs, -1)
        return text

    def _read_search(self, event: Event, taken: dict[str, Any]) -> None:
        k = taken.pop("k", None)
        if k is not None and (type(k) is not int or not 1 <= k <= limits.K):
            raise BadEvent(f"k must be a whole number from 1 to the limit of {limits.K:,}, not {quoted(k)}")
        if event.op == WATCH and (k is None) != ("radius" in taken):
            raise BadEvent("a watch needs either radius or k, and not both")
        event.k = k or (limits.K if "radius" in taken else event.k)
        if not taken:
            return
        read = {name: _SEARCH_READERS[name](name, value) for name, value in taken.items()}
        event.search = search = Search(**read, open_ended=k is None and "radius" in taken)
        if ("like" in taken or search.unlike) and not search.like:
            raise BadEvent("like needs at least one id" if "like" in taken else "unlike needs like")
        if self._options.vectors == "bits" and len(search.like) + len(search.unlike) > 1:
            raise BadEvent("with bit vectors, like takes exactly one id, and there is no unlike")

    def _check_needs(self, event: Event, ttl: int | None, has_vector: bool) -> None:
        op = event.op
        if ttl is not None:
            if event.time == NO_TIME:
                raise BadEvent(f"an event with a ttl needs a time, in the field {self._options.time_field!r}")
            event.expires = event.time + ttl
        if op in (DELETE, WATCH, UNWATCH) and not event.id:
            raise BadEvent(f"op {op} needs an id, in the field {self._options.id_field!r}")
        if op == TICK and event.time == NO_TIME:
            raise BadEvent(f"op tick needs a time, in the field {self._options.time_field!r}")
        if has_vector and not needs_vector(event):
            raise BadEvent("a query takes a vector or like, not both" if op == QUERY else f"op {op} takes no vector")


def needs_vector(event: Event) -> bool:
    return event.op in (OBSERVE, UPSERT, QUERY, WATCH) and not (event.search and event.search.like)
