"""Split a batch among the workers: a write goes to the one that owns its shard, and a query to all."""

import numpy as np

from nearflow.options import Options
from nearflow.stream.batches import Asked, Batch, Watch, Work, Write, Writes
from nearflow.stream.events import Event
from nearflow.stream.packing import Packing

# A stream on a window comes in long batches, whose queries threads can share. A single lookup gains only from shards.
_ITEMS_A_WORKER, _WINDOWED = 2**15, 8
POOL = 5  # `diversity` chooses among this many times k.


def wanted(event: Event) -> int:
    """How many of the nearest items an event's result is made from."""
    if event.search is None:
        return event.k
    return event.k * POOL if event.search.diversity is not None else event.k + event.search.open_ended


class Router:
    """Unless the user has set their number, workers are taken on as the set grows, and lend their cores until then.

    Each worker that holds items sketches every query and fills a list for it, which on a small set is most of the work.
    An item stays where it was put. No answer depends on where that is, since every worker hears of every death.
    """

    def __init__(self, options: Options, workers: int) -> None:
        self._packing, self._shards, self._workers = Packing(options.vectors, options.dtype), options.shards, workers
        self._share = _ITEMS_A_WORKER * (_WINDOWED if options.window or options.ttl else 1)
        self._items = self._owed = 0
        self._watches: dict[int, Watch] = {}
        self._owner = [0] * options.shards
        if options.workers or options.processes > 1 or options.peers:
            self._employ(workers)

    def _employ(self, workers: int) -> bool:
        workers = min(workers, self._workers, self._shards)
        more = workers > self._owner[-1] + 1
        if more:
            self._owner = [shard * workers // self._shards for shard in range(self._shards)]
        return more

    def _owned(self, batch: Batch) -> list[list[Write]]:
        self._items += len(batch.writes) - len(batch.deaths)
        if self._employ(1 + self._items // self._share):
            self._owed = self._share
        owned: list[list[Write]] = [[] for _ in range(self._owner[-1] + 1)]
        if self._owed > 0:  # The newest worker takes every write until it has its share.
            self._owed -= len(batch.writes)
            return [*owned[:-1], batch.writes]
        for write in batch.writes:
            owned[self._owner[write.shard]].append(write)
        return owned

    def route(self, batch: Batch) -> list[Work]:
        """The work of each of the first so many workers: never fewer than before."""
        known, owned = self._owner[-1] + 1, self._owned(batch)
        # A worker that is taken on now must hear of the watches that it has missed.
        every_watch = [*self._watches.values(), *batch.watches] if len(owned) > known else ()
        self._watches.update((watch.born, watch) for watch in batch.watches)
        for born in batch.ended:
            del self._watches[born]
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
                batch.watches if worker < known else every_watch,
                batch.ended,
                self._workers // len(owned),
            )
            for worker, writes in enumerate(owned)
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
