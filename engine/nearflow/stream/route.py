"""Split a batch among the workers: writes are dealt out in turn, and a query goes to all."""

from collections.abc import Collection

import numpy as np

from nearflow.options import Options
from nearflow.stream.batches import Asked, Batch, Watch, Work, Writes, Written
from nearflow.stream.events import Event
from nearflow.stream.packing import Packing
from nearflow.vectors import Array

# A stream on a window comes in long batches, whose queries threads can share. A single lookup gains only from workers.
_ITEMS_A_WORKER, _WINDOWED = 2**15, 8
POOL = 5  # `diversity` chooses among this many times k.


def wanted(event: Event) -> int:
    """How many of the nearest items an event's result is made from."""
    if event.search is None:
        return event.k
    return event.k * POOL if event.search.diversity is not None else event.k + event.search.open_ended


class Router:
    """Unless they are all wanted `at_once`, workers are taken on as the set grows, and lend their cores until then.

    Each worker that holds items sketches every query and fills a list for it, which on a small set is most of the work.
    An item stays where it was put. No answer depends on where that is, since every worker hears of every death.
    """

    def __init__(self, options: Options, workers: int, at_once: bool) -> None:
        self._packing, self._workers = Packing(options.vectors, options.dtype), workers
        self._share = _ITEMS_A_WORKER * (_WINDOWED if options.window or options.ttl else 1)
        self._employed = workers if at_once else 1
        self._items = self._owed = self._turn = 0
        self._watches: dict[int, Watch] = {}

    def _dealt(self, batch: Batch) -> list[slice]:
        """Each worker's share of the writes."""
        count = len(batch.written.born)
        self._items += count - len(batch.deaths)
        if (needed := min(1 + self._items // self._share, self._workers)) > self._employed:
            self._employed, self._owed = needed, self._share
        if self._owed > 0:  # The newest worker takes every write until it has its share.
            self._owed -= count
            return [slice(0)] * (self._employed - 1) + [slice(None)]
        turn, self._turn = self._turn, self._turn + count
        return [slice((worker - turn) % self._employed, None, self._employed) for worker in range(self._employed)]

    def route(self, batch: Batch) -> list[Work]:
        """The work of each of the first so many workers: never fewer than before."""
        known, owned = self._employed, self._dealt(batch)
        # A worker that is taken on now must hear of the watches that it has missed.
        every_watch = [*self._watches.values(), *batch.watches] if len(owned) > known else ()
        self._watches.update((watch.born, watch) for watch in batch.watches)
        for born in batch.ended:
            del self._watches[born]
        dead, died = _column(batch.deaths), _column(batch.deaths.values())
        asked = self._asked(batch) if batch.asking else None
        return [
            Work(
                batch.start,
                batch.end,
                batch.dim,
                self._writes(batch.written, share, batch.dim),
                dead,
                died,
                asked,
                batch.watches if worker < known else every_watch,
                batch.ended,
                self._workers // len(owned),
            )
            for worker, share in enumerate(owned)
        ]

    def _writes(self, written: Written, share: slice, dim: int | None) -> Writes | None:
        if not (born := written.born[share]):
            return None
        vectors = self._packing.unpack(written.vectors[share], dim)
        return Writes(_column(born), _column(written.spaces[share]), vectors, written.ids[share], written.attrs[share])

    def _asked(self, batch: Batch) -> Asked:
        events = [batch.events[place] for place in batch.asking]
        blank = self._packing.blank(batch.dim) if batch.lookups else b""
        return Asked(
            batch.start + 2 * _column(batch.asking),
            _column(batch.spaces),
            _column(list(map(wanted, events)) if batch.lookups else [event.k for event in events]),
            self._packing.unpack([event.vector or blank for event in events], batch.dim),
            batch.lookups,
        )


def _column(numbers: Collection[int]) -> Array:
    return np.fromiter(numbers, np.int64, len(numbers))
