"""Keeps a screen fitted to a set that drifts, grows and shrinks.

A refit starts a new layout. New rows go there, the old ones follow a few at a time, and meanwhile queries scan both.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from nearflow.index.searching.batch import QueryBatch
from nearflow.index.table.chains import Chains
from nearflow.index.table.rows import Rows
from nearflow.vectors import Array, Vectors

FEWEST = 16  # A space with fewer screened rows gives them back, as they would waste most of a block.
_SAMPLE_BYTES = 2**23, 2**25  # At most a sixteenth of the vectors, within these bounds.
_SAMPLE, _CHECKED = 4096, 256  # Rows to fit a screen to, and to see whether it still suits.
_STEP = 512  # Rows that move in a step, beside twice as many as have come since the last.
_RESIZED = 3  # A set that has grown or shrunk by this factor calls for other settings,
_LARGE = 50_000  # or by twice this factor once it is large: the settings then change less, and a refit costs more.
_WORN = 16  # After this many turnovers a refit costs next to nothing, so it needs no cause.


class Layout(Protocol):
    """Rows in blocks, under one fitted screen."""

    chains: Chains

    def add(self, rows: Array) -> None: ...

    def scan(self, batch: QueryBatch, queries: Array) -> None: ...

    def suits(self, sample: Vectors) -> bool: ...

    def tidy(self) -> Array:
        """Follow up on removals, and give back the rows of spaces that have dwindled."""


class Generations:
    """A `Finder`. `lay_out` makes a layout from a sample of the rows and the number in a typical space."""

    def __init__(self, rows: Rows, lay_out: Callable[[Vectors, int], Layout]) -> None:
        self._rows, self._lay_out = rows, lay_out
        self._layouts: list[Layout] = []  # The newest first, and at most two.
        self._random = np.random.default_rng(0)
        self._fitted_size = self._since_fit = self._since_check = self._since_step = 0
        self._removed = False

    def add(self, rows: Array) -> None:
        self._since_fit += len(rows)
        self._since_check += len(rows)
        self._since_step += len(rows)
        if not self._layouts or (self._since_check > len(self._rows) // 4 and self._stale()):
            self._refit()
        self._layouts[0].add(rows)

    def remove(self, rows: Array) -> None:
        self._removed = True
        for layout in self._layouts:
            layout.chains.remove(rows)

    def renumber(self, old: Array) -> None:
        for layout in self._layouts:
            layout.chains.renumber(old)
        if not len(self._rows):
            self._layouts = []
        elif len(self._layouts) == 1 and self._layouts[0].chains.room() > 1.5 * len(self._rows) + 4096:
            self._refit()  # Only a new layout gives back the memory of a pool of blocks.

    def tidy(self) -> Array:
        if len(self._layouts) > 1:
            self._move(_STEP + 2 * self._since_step)
        removed, self._removed, self._since_step = self._removed, False, 0
        return self._layouts[0].tidy() if removed and self._layouts else np.zeros(0, np.int64)

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        for layout in sorted(self._layouts, key=lambda layout: -len(layout.chains)):
            if len(layout.chains):
                layout.scan(batch, queries)

    def _stale(self) -> bool:
        self._since_check = 0
        factor = _RESIZED * (2 if self._fitted_size > _LARGE else 1)
        if not self._fitted_size / factor < self._rows.spaces.typical_size() < self._fitted_size * factor:
            return True
        if self._since_fit < max(len(self._rows) // 2, _SAMPLE):
            return False
        worn = self._since_fit > _WORN * max(len(self._rows), _SAMPLE)
        return worn or not self._layouts[0].suits(self._sample(_CHECKED))

    def _refit(self) -> None:
        self._fitted_size, self._since_fit, self._since_check = self._rows.spaces.typical_size(), 0, 0
        self._layouts.insert(0, self._lay_out(self._sample(_SAMPLE), self._fitted_size))
        if len(self._layouts) > 2:
            self._move(self._layouts[-1].chains.room())

    def _sample(self, count: int) -> Vectors:
        held, row_bytes = self._rows.held(), self._rows.storage.row_bytes
        count = min(count, len(held), int(np.clip(len(held) * row_bytes // 16, *_SAMPLE_BYTES)) // row_bytes)
        return self._rows.storage.take(self._random.choice(held, count, replace=False))

    def _move(self, count: int) -> None:
        oldest = self._layouts[-1].chains
        rows = oldest.pop(count)
        if not len(oldest):
            self._layouts.pop()
        if len(rows):
            self._layouts[0].add(rows)
