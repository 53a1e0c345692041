"""A stored collection as events that `--reference` loads back."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import msgspec

from nearflow.index.queries import NEVER
from nearflow.options import Options
from nearflow.stream import stored, times
from nearflow.stream.events import NO_TIME, OBSERVE, QUERY, REJECTED, TICK, UPSERT, WATCH, Event
from nearflow.stream.packing import Packing

T = TypeVar("T")


class Hash(Protocol):
    def fields(self, prefix: bytes = b"", rank: Callable[[bytes], int] | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Those that start with `prefix`: by the rank of their values, and then by their length and bytes."""


def events(items: Hash, state: Hash, options: Options) -> Iterator[bytes]:
    """JSON lines, without their line ends."""
    counters, packing = _counters(state), Packing(options.vectors, options.dtype)
    for event in _in_order(items, state, counters.clock):
        if event.op != REJECTED:
            yield msgspec.json.encode(_fields(event, packing, event.size or counters.dim))


def left_out(state: Hash, items: int, options: Options) -> Iterator[str]:
    """What this collection holds that no event can express, and what follows for a copy."""
    clock = _counters(state).clock
    if silent := sum(until > clock for until in _values(state, stored.SILENCES)):
        yield f"the running cooldowns of {silent:,} watches, which can alert at once in a copy"
    if any(_values(state, stored.DISTANCES)):
        yield "the history behind --alert-quantile, which a copy learns anew"
    if options.window and (gone := sum(min(n, options.window) for n in _values(state, stored.WRITES)) - items):
        yield f"{gone:,} writes in the --window whose items are gone, so a copy may keep the rest that much longer"


def _in_order(items: Hash, state: Hash, clock: int) -> Iterator[Event]:
    """Items as written, the clock, watches as set, then what waits, as the end of a file would release it."""
    for field, value in items.fields(rank=lambda value: stored.decode_item(value).born):
        (key, id), item = stored.names_of(field), stored.decode_item(value)
        yield Event(UPSERT, 0, id, key, item.time, None, item.expires, item.vector, attrs=item.attrs)
    if clock != NO_TIME:
        yield Event(TICK, time=clock)
    yield from (watch.event for watch in _values(state, stored.WATCHES, lambda watch: watch.born))
    yield from _values(state, stored.WAITING, lambda event: event.turn)  # A field is named by its seq.


def _values(state: Hash, section: stored.Section[T], rank: Callable[[T], int] | None = None) -> Iterator[T]:
    fields = state.fields(section.prefix, (lambda value: rank(section.decode(value))) if rank else None)
    return (section.decode(value) for _, value in fields)


def _counters(state: Hash) -> stored.Counters:
    return stored.counters_in(dict(state.fields(stored.COUNTERS.prefix)))


def _seconds(micros: int) -> str:
    return f"{micros // 10**6}.{micros % 10**6:06}s"


def _fields(event: Event, packing: Packing, dim: int | None) -> dict[str, Any]:
    search = msgspec.to_builtins(event.search) or {}
    by_radius = search.pop("open_ended", False)
    fields = {
        "op": event.op,
        "id": event.id or None,
        "key": event.key,
        "time": times.shown(event.time) if event.time != NO_TIME else None,
        "ttl": _seconds(event.expires - event.time) if event.expires != NEVER else None,
        "vector": packing.as_json(event.vector, dim) if event.vector else None,
        "attrs": event.attrs and msgspec.Raw(event.attrs),
        "k": event.k if event.op in (WATCH, QUERY, OBSERVE) and not by_radius else None,
        **search,
        "cooldown": _seconds(search["cooldown"]) if "cooldown" in search else None,
    }
    return {name: value for name, value in fields.items() if value is not None}
