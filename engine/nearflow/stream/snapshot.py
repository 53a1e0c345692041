"""A stored collection as events that `--reference` loads back."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from nearflow.chunks import Snapshot
from nearflow.index.queries import NEVER
from nearflow.options import Options
from nearflow.stream import stored, times
from nearflow.stream.events import NO_TIME, TICK, UPSERT, WATCH, Event
from nearflow.stream.packing import Packing


def events(snapshots: Iterable[Snapshot], options: Options) -> Iterator[bytes]:
    """JSON lines, without their line ends: items in the order written, the clock, then watches in the order set."""
    state: dict[bytes, bytes] = {}
    items: dict[bytes, stored.Item] = {}
    for snapshot in snapshots:
        state |= snapshot.state
        items |= {field: stored.decode_item(value) for field, value in snapshot.items.items()}
    counters = stored.counters_in(state)
    watches = stored.watches_in(state)
    every = [
        *_items(items),
        *([Event(TICK, time=counters.clock)] if counters.clock != NO_TIME else []),
        *(watch.event for watch in watches),
    ]
    packing = Packing(options.vectors, options.dtype)
    return (msgspec.json.encode(_fields(event, packing, counters.dim)) for event in every)


def _items(items: dict[bytes, stored.Item]) -> Iterator[Event]:
    for field, item in sorted(items.items(), key=lambda pair: pair[1].born):
        key, id = stored.names_of(field)
        yield Event(UPSERT, 0, id, key, item.time, None, item.expires, item.vector, attrs=item.attrs)


def _seconds(micros: int) -> str:
    return f"{micros // 10**6}.{micros % 10**6:06}s"


def _fields(event: Event, packing: Packing, dim: int | None) -> dict[str, Any]:
    search = event.search
    radius = search.radius if search else None
    fields = {
        "op": event.op,
        "id": event.id or None,
        "key": event.key,
        "time": times.shown(event.time) if event.time != NO_TIME else None,
        "ttl": _seconds(event.expires - event.time) if event.expires != NEVER else None,
        "vector": packing.as_json(event.vector, dim) if event.vector else None,
        "attrs": event.attrs and msgspec.Raw(event.attrs),
        "k": event.k if event.op == WATCH and radius is None else None,
        "radius": radius,
        "where": search and search.where,
        "cooldown": _seconds(search.cooldown) if search and search.cooldown else None,
    }
    return {name: value for name, value in fields.items() if value is not None}
