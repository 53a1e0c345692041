"""One worker's stage: apply a batch's writes, then answer all its queries in one pass."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearflow.options import Options
from nearflow.stream import examples
from nearflow.stream.batches import Asked, Nearest, Partial, Work
from nearflow.stream.examples import Examples
from nearflow.stream.replica import Replica
from nearflow.stream.watching import Watching
from nearflow.vectors import Array


@dataclass(slots=True)
class _Queued:
    work: Work
    applied: bool = False


class Worker:
    """`take` each batch in order, and later `scan` each in order. Several may lie between the two."""

    def __init__(self, options: Options, number: int) -> None:
        self._options, self._number = options, number
        self._queue: deque[_Queued] = deque()
        self._replica: Replica | None = None
        self._watching: Watching | None = None

    def take(self, work: Work) -> Examples | None:
        """Queue a batch. If it has queries by example, return the vectors that this worker has for them."""
        self._queue.append(_Queued(work))
        borns = examples.needed(work.asked)
        if not borns:
            return None
        for queued in self._queue:
            self._apply(queued)
        replica, wanted = self._replica_for(work), np.unique(borns)
        here, rows = replica.births.find(wanted)
        return wanted[here], replica.index.vectors(rows)

    def _replica_for(self, work: Work) -> Replica:
        if self._replica is None:
            self._replica = Replica(self._options, work.dim)
        return self._replica

    def _apply(self, queued: _Queued) -> None:
        """As late as possible: rows of later batches would only slow the scan of earlier ones."""
        work = queued.work
        if queued.applied:
            return
        queued.applied = True
        if work.writes is not None:
            restoring = work.start == work.end
            self._replica_for(work).add(work.writes, in_order=not restoring)
        if len(work.dead) and self._replica is not None:
            self._replica.kill(work.dead, work.died)

    def scan(self, fetched: Sequence[Examples] = ()) -> Partial:
        """Answer the oldest batch, given what `take` returned for it on every worker."""
        queued = self._queue.popleft()
        self._apply(queued)
        work, asked = queued.work, queued.work.asked
        partial = Partial(self._number)
        if asked is not None:
            if fetched:
                asked, partial.faults = examples.resolved(asked, fetched, self._options)
            partial.nearest = self._nearest(self._replica_for(work), asked, work.threads)
        if work.watches and self._watching is None:
            self._watching = Watching(self._options, work.dim, self._replica_for(work))
        if self._watching is not None:
            partial.matches, partial.moves = self._watching.follow(work)
        if self._replica is not None:
            self._replica.reclaim(work.end - 1)
            partial.recall = self._replica.index.measured_recall
        return partial

    def _nearest(self, replica: Replica, asked: Asked, threads: int) -> Nearest:
        found = replica.search(asked, threads)
        rows: Array = found.rows
        searches = {number: lookup.search for number, lookup in asked.lookups.items()}
        return Nearest(
            found.offsets,
            found.distances,
            replica.index.born[rows],
            replica.ids[rows],
            replica.attributes.texts[rows] if any(each.reads_attributes for each in searches.values()) else None,
            {
                number: replica.index.vectors(rows[found.offsets[number] : found.offsets[number + 1]])
                for number, search in searches.items()
                if search.diversity is not None
            },
        )
