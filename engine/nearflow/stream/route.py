"""Split a batch among the workers: a write goes to the one that owns its shard, and a query to all."""

import numpy as np

from nearflow.options import Options
from nearflow.stream.batches import Asked, Batch, Work, Write, Writes
from nearflow.stream.events import Event
from nearflow.stream.packing import Packing

_ITEMS_A_WORKER = 2048
POOL = 5  # `diversity` chooses among this many times k.


def wanted(event: Event) -> int:
    """How many of the nearest items an event's result is made from."""
    if event.search is None:
        return event.k
    return event.k * POOL if event.search.diversity is not None else event.k + event.search.open_ended


class Router:
    """Unless the user has set their number, workers are taken on as the set grows: each one adds to a lookup's time.

    An item stays where it was put. No answer depends on where that is, since every worker hears of every death.
    """

    def __init__(self, options: Options, workers: int) -> None:
        self._packing, self._shards = Packing(options.vectors, options.dtype), options.shards
        self._most, self._items = min(workers, options.shards), 0
        self._owner = [0] * options.shards
        if options.workers or options.processes > 1 or options.peers:
            self._employ(workers)

    def _employ(self, workers: int) -> None:
        workers = min(workers, self._most)
        if workers > self._owner[-1] + 1:
            self._owner = [shard * workers // self._shards for shard in range(self._shards)]

    def route(self, batch: Batch) -> list[Work]:
        """The work of each of the first so many workers: never fewer than before."""
        self._items += len(batch.writes) - len(batch.deaths)
        # A worker that came later would have missed the watches.
        self._employ(self._most if batch.watches else 1 + self._items // _ITEMS_A_WORKER)
        owned: list[list[Write]] = [[] for _ in range(self._owner[-1] + 1)]
        for write in batch.writes:
            owned[self._owner[write.shard]].append(write)
        deaths = len(batch.deaths)
        dead, died = np.fromiter(batch.deaths, np.int64, deaths), np.fromiter(batch.deaths.values(), np.int64, deaths)
        asked = self._asked(batch) if batch.asking else None
        return [
            Work(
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
