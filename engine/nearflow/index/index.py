"""Exact search among rows that come and go.

A search has three independent parts. A *finder* proposes rows (screen.py), the metric's kernel measures them
(refine.py), and each query keeps its nearest (heaps.py). New rows stay *loose*, measured by every query of their space,
until the space has enough of them to be worth sketching. So small spaces and single writes cost next to nothing.
A vector that comes very many times is kept apart from both (copies.py).
"""

import math
import threading
from functools import partial
from typing import Any

import numpy as np

from nearflow.index.pilot import piloted, wants_pilot
from nearflow.index.queries import Found, Queries, Use, joined, part_of
from nearflow.index.recall import Audit
from nearflow.index.searching import loose
from nearflow.index.searching.batch import Effort, opened
from nearflow.index.searching.brief import answer_brief, is_brief
from nearflow.index.searching.copies import Copies
from nearflow.index.searching.narrow import answer_narrow
from nearflow.index.searching.screen import Finder
from nearflow.index.table.rows import Rows
from nearflow.metrics.metric import Metric
from nearflow.vectors import Array, Kind, Vectors

_FIRST_SCREENED = 256  # The loose rows that a space needs before any screen is fitted,
_SCREENED = 64  # and from then on.
_FEWEST_QUERIES, _MOST_QUERIES = 32, 2048  # In one pass over the rows.
_PASS_ENTRIES = 2**16  # The neighbours that a pass keeps should fit in the second-level cache.


class Index:
    """One thread may change it at a time. While none does, any number may search.

    `dim` is None for sparse vectors, and counts bits for bits. `k` is the usual one, for tuning. With `standing`,
    the rows are watches: each is the query side of the metric and has a radius, and the queries come from `matching`.
    """

    def __init__(
        self,
        metric: Metric,
        kind: Kind,
        dim: int | None,
        dtype: Any,
        *,
        k: int = 1,
        recall: float | None = None,
        standing: bool = False,
    ) -> None:
        self._metric, self._kind, self._recall = metric, kind, recall
        self._audit = Audit(recall) if recall is not None and recall < 1 and not standing else None
        self._use = Use(k, approximate=bool(self._audit))
        self._kernel = metric.kernel(kind, dtype)
        self._call = (self._kernel.address, self._kernel.params.ctypes.data) if self._kernel else (0, 0)
        self._rows = Rows(kind, dim, dtype, standing)
        self._loose = loose.new_chains()
        self._copies = Copies(self._rows)
        self._finder: Finder | None = None
        self._ripe = _FIRST_SCREENED if self._kernel else math.inf
        # While most rows die within their batch, new ones are screened only if they outlive it or a query needs it.
        self._fleeting = self._overdue = False
        self._lock = threading.Lock()

    @property
    def born(self) -> Array:
        return self._rows.born

    @property
    def died(self) -> Array:
        return self._rows.died

    @property
    def size(self) -> int:
        """Every row number is below this."""
        return self._rows.size

    @property
    def measured_recall(self) -> float | None:
        """The recall of recently audited queries. None unless `recall` was asked for."""
        return self._audit.measured if self._audit else None if self._recall is None else 1.0

    def vectors(self, rows: Array) -> Vectors:
        return self._rows.storage.take(rows)

    def add(self, vectors: Vectors, born: Array, spaces: Array | None = None, radii: Array | None = None) -> Array:
        """Store rows, and return their numbers. No two rows may have the same `born`."""
        rows = self._rows.add(vectors, born, spaces, radii)
        # Standing rows differ by their radii.
        weeding = self._kernel and not self._rows.standing and self.size > _FIRST_SCREENED
        self._admit(self._copies.take_in(rows) if weeding else rows)
        return rows

    def kill(self, rows: Array, died: Array | int) -> None:
        """Hide rows from the queries at `died` and later."""
        if len(rows):
            self._rows.kill(np.asarray(rows, np.int64), died)

    def set_radii(self, rows: Array, radii: Array) -> None:
        rows = np.array(rows, np.int64)
        self._rows.radii[rows] = radii
        if self._finder:
            screened = np.unique(rows[self._loose.chains_of(rows) < 0])
            self._finder.remove(screened)
            self._admit(screened)

    def reclaim(self, before: int) -> Array | None:
        """Free the rows with `died <= before`. If this renumbers rows, it returns each one's former number."""
        if len(self._rows.dying) and len(dead := self._rows.dead(before)):
            self._loose.remove(dead)
            self._copies.remove(dead)
            if self._finder:
                self._finder.remove(dead)
            self._rows.free(dead)
            self._fleeting = len(dead) > 2 * len(self._rows)
        if self._overdue:
            self._screen_ripe()
        if self._finder and len(returned := self._finder.tidy()):
            self._admit(returned)
        if self._copies and len(returned := self._copies.tidy()):
            self._admit(returned)
        if not self._rows.wasteful():
            return None
        old = self._rows.compact()
        self._loose.renumber(old)
        self._repack_loose()
        self._copies.renumber(old)
        if self._finder:
            self._finder.renumber(old)
        return old

    def search(self, queries: Queries) -> Found:
        count = len(queries.k)
        if count > _FEWEST_QUERIES and count > (step := self._pass_length(queries)):
            starts = range(0, count, step)
            return joined([self.search(part_of(queries, start, min(start + step, count))) for start in starts])
        if not self._audit:
            exact = partial(self._pass, waiting=np.arange(count), effort=Effort())
            if self._finder and wants_pilot(queries, self.size):
                return piloted(exact, queries, self.size)
            return exact(queries)
        effort = Effort(self._audit.effort)
        found = self._pass(queries, np.arange(count), effort)
        if effort.heeded and len(chosen := self._audit.choose(count, len(self._rows))):
            self._audit.record(found, self._pass(queries, chosen, Effort()), chosen)
        return found

    def _admit(self, rows: Array) -> None:
        if self._loose.insert(rows, self._rows.places[rows].astype(np.int64)) >= self._ripe:
            self._overdue = True
            if not self._fleeting:
                self._screen_ripe()

    def _screen_ripe(self) -> None:
        """Hand the finder the loose rows of each space that has enough."""
        if not self._finder and self._loose.links.counts.max(initial=0) >= self._ripe:
            from nearflow.index.choice import finder_for  # A small index never loads the screens.

            self._finder = finder_for(self._metric, self._kind, self._rows, self._use)
            self._ripe = _SCREENED if self._finder else math.inf
        if self._finder and len(ripe := self._loose.take(np.flatnonzero(self._loose.links.counts >= self._ripe))):
            if self._loose.room() > 4 * len(self._loose) + 2**16:
                self._repack_loose()
            self._finder.add(ripe)
        self._overdue = False

    def _repack_loose(self) -> None:
        rows = self._loose.members(np.flatnonzero(self._loose.links.counts))[::-1].copy()
        self._loose = loose.new_chains()
        self._loose.insert(rows, self._rows.places[rows].astype(np.int64))

    def _pass_length(self, queries: Queries) -> int:
        if self._rows.standing:
            return _MOST_QUERIES
        if self._audit and self._audit.descending:
            return 4 * _FEWEST_QUERIES
        filled = queries.k if queries.radii is None else queries.k * (queries.radii == np.inf)
        entries = np.minimum(filled, self.size).mean()
        return int(np.clip(_PASS_ENTRIES / max(entries, 1), _FEWEST_QUERIES, _MOST_QUERIES))

    def _pass(self, queries: Queries, waiting: Array, effort: Effort) -> Found:
        """Answer the queries with these numbers, and the others with nothing."""
        with opened(queries, self._rows, *self._call, effort) as batch:
            if queries.mask_of is not None:
                waiting = waiting[queries.mask_of[waiting].argsort(kind="stable")]
            if queries.spaces is not None:
                waiting = waiting[batch.places[waiting].argsort(kind="stable")]
                waiting = waiting[batch.places[waiting] >= 0]
            if self._kernel and is_brief(self._rows, len(waiting)):
                waiting = answer_brief(batch, self._rows, waiting)
            if self._overdue and len(waiting):
                with self._lock:
                    if self._overdue:
                        self._screen_ripe()
            if queries.mask_of is not None and self._finder:
                waiting = answer_narrow(batch, self._rows, queries.masks, queries.mask_of, waiting)
            if self._finder and len(waiting):
                self._finder.scan(batch, waiting)
            if not self._kernel:
                loose.scan_vectorized(self._loose, batch, waiting, self._rows, self._metric, self._kind)
            elif len(self._loose) and len(waiting):
                loose.scan(self._loose, batch, waiting)
            if self._copies:
                self._copies.scan(batch, waiting)
            if math.isnan(batch.search.bounds.max(initial=0.0)):
                raise self._metric.failure()
            return batch.found()
