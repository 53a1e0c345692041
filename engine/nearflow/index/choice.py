"""Which screen serves which metric."""

import numpy as np

from nearflow.index.embedding import embedder
from nearflow.index.generations import Generations
from nearflow.index.rows import Rows
from nearflow.index.screen import Finder
from nearflow.metrics import BUILT_IN
from nearflow.metrics.metric import Metric
from nearflow.vectors import Kind


def finder_for(metric: Metric, kind: Kind, rows: Rows, approximate: bool) -> Finder | None:
    """None if every row has to be measured. Each screen is imported only when it is needed."""
    if kind == "dense" and (embed := embedder(metric)):
        from nearflow.index.cells import Cells
        from nearflow.index.frame import Frame

        return Generations(
            rows, lambda sample, size: Cells(rows, Frame(embed, np.asarray(sample), size, rows.standing, approximate))
        )
    if kind == "sparse" and metric.name in BUILT_IN:
        from nearflow.index.inverted import Inverted

        return Inverted(metric, rows)
    return None
