"""Which screen serves which metric."""

from nearflow.index.rows import Rows
from nearflow.index.screen import Finder
from nearflow.metrics.metric import Metric
from nearflow.vectors import Kind


def finder_for(metric: Metric, kind: Kind, rows: Rows, recall: float | None) -> Finder | None:
    """None if every row has to be measured."""
    return None
