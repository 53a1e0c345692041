"""Which screen serves which metric."""

from nearflow.index.rows import Rows
from nearflow.index.screen import Finder
from nearflow.metrics import BUILT_IN
from nearflow.metrics.metric import Metric
from nearflow.vectors import Kind


def finder_for(metric: Metric, kind: Kind, rows: Rows, recall: float | None) -> Finder | None:
    """None if every row has to be measured."""
    if kind == "sparse" and metric.name in BUILT_IN:
        from nearflow.index.inverted import Inverted

        return Inverted(metric, rows)
    return None
