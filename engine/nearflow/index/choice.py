"""Which screen serves which metric."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearflow.index.dot.embedding import embedder
from nearflow.index.queries import Use
from nearflow.index.searching.generations import Generations
from nearflow.index.searching.screen import Finder, Screen
from nearflow.index.table.rows import Rows
from nearflow.metrics import BUILT_IN
from nearflow.metrics.metric import Metric
from nearflow.vectors import Kind, Vectors


def finder_for(metric: Metric, kind: Kind, rows: Rows, use: Use) -> Finder | None:
    """None if every row has to be measured. Each screen is imported only when it is needed."""
    if kind == "dense" and (embed := embedder(metric)):
        from nearflow.index.dot.cells import Cells
        from nearflow.index.dot.frame import Frame

        return Generations(
            rows, lambda sample, size: Cells(rows, Frame(embed, np.asarray(sample), size, rows.standing, use))
        )
    if kind == "sparse" and metric.name in BUILT_IN:
        from nearflow.index.sparse.inverted import Inverted

        return Inverted(metric, rows)
    if fit := _flat_screen(metric, kind):
        from nearflow.index.tallied.flat import Flat

        return Generations(rows, lambda sample, size: Flat(rows, fit(sample)))
    return None


def _flat_screen(metric: Metric, kind: Kind) -> Callable[[Vectors], Screen] | None:
    if metric.name not in BUILT_IN:
        return None
    from nearflow.index.tallied import counts, gaps

    if kind == "bits" or metric.name == "jaccard":
        return partial(counts.BitScreen, metric.name, kind)
    if metric.name == "hamming":
        return counts.SymbolScreen
    return partial(gaps.GapScreen, metric.p) if metric.p else None
