"""The calls of both clients: what each sends, and what it makes of the replies. No I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack

import msgspec

from nearflow.client import events, letters
from nearflow.client.faults import Deferred, RejectedEvent
from nearflow.client.mailbox import Letter
from nearflow.errors import UsageError
from nearflow.outputs import Output, Rejected, Reply, Result, Update

T = TypeVar("T")
Name: TypeAlias = str | int
Time: TypeAlias = datetime | str | float
Duration: TypeAlias = timedelta | str | float

_decode_reply = msgspec.json.Decoder(Reply).decode


class Search(TypedDict, total=False):
    """The options of a search; `docs/events.md` says what each does."""

    k: int | None
    radius: float | None
    exclude: Iterable[Name] | None
    where: Mapping[str, Any] | None
    group_by: str | None
    diversity: float | None
    include: Iterable[str] | None
    vote: str | None
    average: str | None
    key: Name | None
    time: Time | None


@dataclass(slots=True)
class Call(Generic[T]):
    letters: Iterable[Letter]
    finish: Callable[["Call[T]"], T]
    outputs: list[Output] = field(default_factory=list)
    waiting: int = 0

    def add(self, text: bytes) -> None:
        reply = _decode_reply(text)
        self.outputs += reply.outputs
        self.waiting += reply.waiting


def _accepted(call: Call[Any]) -> None:
    if rejections := [output for output in call.outputs if isinstance(output, Rejected)]:
        raise RejectedEvent(rejections)


def _results(call: Call[Any]) -> list[Result]:
    _accepted(call)
    if call.waiting:
        raise Deferred("the event is stored and waits for the watermark; its result will go to the results stream")
    return sorted((output for output in call.outputs if isinstance(output, Result)), key=lambda result: result.seq)


def _result(call: Call[Any]) -> Result:
    return _results(call)[0]


def upsert(
    id: Name,
    vector: Any,
    *,
    key: Name | None = None,
    time: Time | None = None,
    ttl: Duration | None = None,
    attrs: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> Call[None]:
    """Store an item, replacing one of the same id. Other keywords are its attributes, as are those in `attrs`."""
    fields = {"id": id, "key": key, "time": time, "ttl": ttl, "attrs": {**attributes, **(attrs or {})} or None}
    return Call([events.one("upsert", vector, fields)], _accepted)


def upsert_many(
    ids: Sequence[Name] | Any,
    vectors: Any,
    *,
    key: Name | None = None,
    times: Sequence[Time] | Any = None,
    ttl: Duration | None = None,
    attrs: Sequence[Mapping[str, Any]] | None = None,
    **columns: Any,
) -> Call[None]:
    """Store one item for each row of `vectors`. Other keywords are attributes, each with a value for every item.

    The items go in batches, so other clients' lookups run between them and may see only the first ones.
    """
    if clash := columns.keys() & {"id", "vector", "time", "op"}:
        raise UsageError(f"{clash.pop()} is a field of the event; use `ids`, `vectors`, `times` or `attrs`")
    columns |= {"id": ids, "time": times, "attrs": attrs}
    return Call(events.many("upsert", vectors, columns, {"key": key, "ttl": ttl}), _accepted)


def delete(id: Name, *, key: Name | None = None, time: Time | None = None) -> Call[None]:
    """Remove an item. An unknown id is no error."""
    return Call([events.one("delete", None, {"id": id, "key": key, "time": time})], _accepted)


def delete_many(ids: Iterable[Name], *, key: Name | None = None, time: Time | None = None) -> Call[None]:
    """Remove many items."""
    if isinstance(ids, str):
        raise UsageError("ids must be a sequence of ids; `delete` takes a single one")
    records = ({"id": each, "key": key, "time": time} for each in ids)
    return Call(letters.of_records(records, letters.STANDARD_NAMES, op="delete"), _accepted)


def query(
    vector: Any = None,
    *,
    like: Iterable[Name] | None = None,
    unlike: Iterable[Name] | None = None,
    id: Name | None = None,
    **search: Unpack[Search],
) -> Call[Result]:
    """The nearest items to a vector, or to the items whose ids are in `like`."""
    return Call([events.one("query", vector, {"id": id, "like": like, "unlike": unlike, **search})], _result)


def query_many(vectors: Any, **search: Unpack[Search]) -> Call[list[Result]]:
    """One result for each row of `vectors`, all under the same options."""
    return Call(events.many("query", vectors, {}, search), _results)


def observe(
    id: Name | None,
    vector: Any,
    *,
    ttl: Duration | None = None,
    attrs: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Call[Result]:
    """Search, then store the item. It takes the options of `query` but `like`; other keywords are attributes."""
    return Call([events.one("observe", vector, {**fields, "id": id, "ttl": ttl, "attrs": attrs})], _result)


def watch(
    id: Name,
    vector: Any,
    *,
    radius: float | None = None,
    k: int | None = None,
    where: Mapping[str, Any] | None = None,
    cooldown: Duration | None = None,
    ttl: Duration | None = None,
    key: Name | None = None,
    time: Time | None = None,
) -> Call[Update | None]:
    """Set a standing query, with `radius` or `k`. One with `k` returns its first list; `alerts` gives the rest."""

    def first_list(call: Call[Any]) -> Update | None:
        _accepted(call)
        return next((each for each in call.outputs if isinstance(each, Update) and each.watch == str(id)), None)

    fields = {"radius": radius, "k": k, "where": where, "cooldown": cooldown, "ttl": ttl, "key": key, "time": time}
    return Call([events.one("watch", vector, {"id": id, **fields})], first_list)


def unwatch(id: Name, *, key: Name | None = None, time: Time | None = None) -> Call[None]:
    """End a standing query."""
    return Call([events.one("unwatch", None, {"id": id, "key": key, "time": time})], _accepted)


def tick(time: Time) -> Call[None]:
    """Move time on."""
    return Call([events.one("tick", None, {"time": time})], _accepted)


def send(events: Iterable[Mapping[str, Any]], *, op: str | None = None) -> Call[list[Output]]:
    """Send events as they would be in a file, and return all their outputs. A rejection is one of them, not raised."""
    if isinstance(events, Mapping):
        raise UsageError("send takes many events; put a single one in a list")
    return Call(letters.of_records(events, letters.STANDARD_NAMES, op=op), lambda call: call.outputs)
