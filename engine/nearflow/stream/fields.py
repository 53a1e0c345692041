"""Check events' fields, all but their vectors."""

import difflib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nearflow import limits
from nearflow.errors import BadEvent
from nearflow.options import Options, microseconds
from nearflow.stream import values
from nearflow.stream.cohorts import Cohort
from nearflow.stream.events import DELETE, NO_TIME, OBSERVE, QUERY, TICK, UNWATCH, UPSERT, WATCH, Event, SearchOptions
from nearflow.stream.times import instant
from nearflow.stream.values import name_of, quoted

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


def _unknown_field(op: str, name: str) -> str:
    close = difflib.get_close_matches(name[:80], [*sorted(TAKES[op]), *_STANDARD], 1)
    hint = f"; did you mean {close[0]!r}?" if close and close[0] != name else ""
    return f"op {op} takes no field {quoted(name)}{hint}"


def _rows(columns: Mapping[str, Sequence[Any]], count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns.items():
        for row, value in zip(rows, column, strict=True):
            row[name] = value
    return rows


class FieldReader:
    """Fills events from their fields, or rejects them. One that is rejected may still be filled further."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._own = {name: standard for standard, name in options.field_names.items() if name != standard}
        self._ttl = None if options.ttl is None else microseconds(options.ttl)

    def read(self, cohort: Cohort, default_op: str) -> Sequence[Any] | None:
        """Consumes the columns, and returns the vectors as given. A time that an event already has stands."""
        columns = cohort.columns
        named = {standard: columns.pop(name) for name, standard in self._own.items() if name in columns}
        # A standard name counts only where the user's own is absent.
        named |= {name: columns.pop(name) for name in _STANDARD if name in columns and name not in named}
        self._identify(cohort, named)
        ops = cohort.read(values.op_of, columns.pop("op")) if "op" in columns else [default_op]
        for op, some in cohort.split_by(ops):
            if op is not None:
                self._read_rest(some, op, "vector" in named)
        return named.get("vector")

    def _identify(self, cohort: Cohort, named: Mapping[str, Sequence[Any]]) -> None:
        """These come first, so that a rejection can repeat them."""
        events = cohort.events
        if "id" in named:
            for event, id in zip(events, cohort.read(values.id_of, named["id"]), strict=True):
                event.id = id or ""
        if "key" in named:
            for event, key in zip(events, cohort.read(partial(name_of, "key"), named["key"]), strict=True):
                event.key = key
        if "time" in named:
            unit = self._options.time_unit
            times = cohort.read(lambda given: instant(given, unit), named["time"])
            for event, given, time in zip(events, named["time"], times, strict=True):
                if time is not None:
                    event.given_time = given
                    event.time = time if event.time == NO_TIME else event.time

    def _read_rest(self, cohort: Cohort, op: str, has_vector: bool) -> None:
        events, extra, k = cohort.events, cohort.columns, self._options.k
        for event in events:
            event.op, event.k = event.op if event.error else op, k
        taken = {name: extra.pop(name) for name in list(extra) if name in TAKES[op]}
        ttls: Sequence[int | None] = [self._ttl] * len(events) if self._ttl is not None and op in _WRITES else ()
        if "ttl" in taken:
            ttls = cohort.read(partial(values.span, "ttl"), taken.pop("ttl"))
        if op in _WRITES and (extra or "attrs" in taken):
            self._read_attrs(cohort, taken.pop("attrs", None))
        elif extra:
            cohort.reject(_unknown_field(op, next(iter(extra))))
        if taken or op == WATCH:
            self._read_searches(cohort, op, taken)
        for event, ttl in zip(events, ttls, strict=False):
            if event.time == NO_TIME:
                event.reject(f"an event with a ttl needs a time, in the field {self._options.time_field!r}")
            elif ttl is not None:
                event.expires = event.time + ttl
        if op not in _PLAIN or "like" in taken:
            self._check_needs(cohort, op, has_vector)

    def _read_attrs(self, cohort: Cohort, own: Sequence[Any] | None) -> None:
        rows = _rows(cohort.columns, len(cohort.events))
        if own is not None:
            for row, attrs in zip(rows, cohort.read(values.own_attrs, own), strict=True):
                row.update(attrs or ())
        if (kept := self._options.attrs) is not None:
            rows = [{name: value for name, value in row.items() if name in kept} for row in rows]
        for event, text in zip(cohort.events, cohort.read(values.attrs_text, rows), strict=True):
            event.attrs = text

    def _read_searches(self, cohort: Cohort, op: str, taken: Mapping[str, Sequence[Any]]) -> None:
        searches = cohort.read(partial(self._search, op), _rows(taken, len(cohort.events)))
        for event, search in zip(cohort.events, searches, strict=True):
            if search is not None:
                event.k, event.search = search

    def _search(self, op: str, taken: Mapping[str, Any]) -> tuple[int, SearchOptions | None]:
        k = taken.get("k")
        if k is not None and (type(k) is not int or not 1 <= k <= limits.K):
            raise BadEvent(f"k must be a whole number from 1 to the limit of {limits.K:,}, not {quoted(k)}")
        if op == WATCH and (k is None) != ("radius" in taken):
            raise BadEvent("a watch needs either radius or k, and not both")
        read = {name: values.SEARCH_READERS[name](name, value) for name, value in taken.items() if name != "k"}
        search = SearchOptions(**read, open_ended=k is None and "radius" in taken)
        if ("like" in taken or search.unlike) and not search.like:
            raise BadEvent("like needs at least one id" if "like" in taken else "unlike needs like")
        if self._options.vectors == "bits" and len(search.like) + len(search.unlike) > 1:
            raise BadEvent("with bit vectors, like takes exactly one id, and there is no unlike")
        return k or (limits.K if "radius" in taken else self._options.k), search if read else None

    def _check_needs(self, cohort: Cohort, op: str, has_vector: bool) -> None:
        for event in cohort.events:
            if op in (DELETE, WATCH, UNWATCH) and not event.id:
                event.reject(f"op {op} needs an id, in the field {self._options.id_field!r}")
            if op == TICK and event.time == NO_TIME:
                event.reject(f"op tick needs a time, in the field {self._options.time_field!r}")
        if has_vector and op != WATCH:
            cohort.reject("a query takes a vector or like, not both" if op == QUERY else f"op {op} takes no vector")


def needs_vector(event: Event) -> bool:
    return event.op in (OBSERVE, UPSERT, QUERY, WATCH) and not (event.search and event.search.like)
