"""Split a batch among the workers: a write goes to the one that owns its shard, and a query to all."""

import numpy as np

from nearflow.options import Options
from nearflow.stream.batches import Asked, Batch, Work, Write, Writes
from nearflow.stream.events import Event
from nearflow.stream.packing import Packing

POOL = 5  # `diversity` chooses among this many times k.


def wanted(event: Event) -> int:
    """How many of the nearest items an event's result is made from."""
    if event.search is None:
        return event.k
    return event.k * POOL if event.search.diversity is not None else event.k + event.search.open_ended


class Router:
    def __init__(self, options: Options, workers: int) -> None:
        self._packing, self._workers = Packing(options.vectors, options.dtype), workers
        self._owner = [shard * workers // options.shards for shard in range(options.shards)]

    def route(self, batch: Batch) -> list[Work]:
        owned: list[list[Write]] = [[] for _ in range(self._workers)]
        for write in batch.writes:
            owned[self._owner[write.shard]].append(write)
        deaths = len(batch.deaths)
        dead, died = np.fromiter(batch.deaths, np.int64, deaths), np.fromiter(batch.deaths.values(), np.int64, deaths)
        asked = self._asked(batch) if batch.asking else None
        return [
            Work(
                batch.number,
                batch.start,
                batch.end,
                batch.dim,
                self._writes(writes, batch.dim) if writes else None,
                dead,
                died,
                asked,
                batch.watches,
                batch.ended,
            )
            for writes in owned
        ]

    def _writes(self, writes: list[Write], dim: int | None) -> Writes:
        return Writes(
            np.array([write.born for write in writes]),
            np.array([write.space for write in writes]),
            self._packing.unpack([write.vector for write in writes], dim),
            [write.id for write in writes],
            [write.attrs for write in writes],
        )

    def _asked(self, batch: Batch) -> Asked:
        events = [batch.events[place] for place in batch.asking]
        blank = self._packing.blank(batch.dim) if batch.lookups else b""
        return Asked(
            np.array([batch.start + 2 * place for place in batch.asking]),
            np.array(batch.spaces),
            np.array(list(map(wanted, events)) if batch.lookups else [event.k for event in events]),
            self._packing.unpack([event.vector or blank for event in events], batch.dim),
            batch.lookups,
        )
