"""Finds the metric that a user names."""

import difflib
import os
import pkgutil
import sys
from importlib.metadata import entry_points
from typing import Any

from nearflow.errors import UsageError
from nearflow.metrics import counting, custom, divergences, minkowski, products
from nearflow.metrics.mahalanobis import Mahalanobis
from nearflow.metrics.metric import Metric

_PLAIN = {
    metric.name: metric
    for metric in (
        *(minkowski.EUCLIDEAN, minkowski.SQEUCLIDEAN, minkowski.MANHATTAN, minkowski.CHEBYSHEV),
        *(products.COSINE, products.PEARSON, products.DOT, products.TANIMOTO),
        *(counting.JACCARD, counting.HAMMING, divergences.KL, divergences.SYMMETRIC_KL),
    )
}
BUILT_IN = (*_PLAIN, "minkowski", "mahalanobis")


def get(metric: Any, *, p: float | None = None, covariance: Any = None, **unknown: Any) -> Metric:
    """A metric from a built-in name, `module:object`, an entry point, a `Metric` or a function of two vectors.

    `minkowski` needs its order `p`, and `mahalanobis` its `covariance` matrix.
    """
    if unknown:
        raise UsageError(f"unknown metric parameter {next(iter(unknown))!r}; there are p and covariance")
    name = metric if isinstance(metric, str) else None
    for parameter, value, owner in (("p", p, "minkowski"), ("covariance", covariance, "mahalanobis")):
        if value is None and name == owner:
            raise UsageError(f"the {owner} metric needs {parameter} (--{parameter})")
        if value is not None and name != owner:
            raise UsageError(f"{parameter} (--{parameter}) goes only with the metric name {owner}")
    if name == "minkowski":
        return minkowski.of_order(p)
    if name == "mahalanobis":
        return Mahalanobis(covariance)
    if name is None:
        return _as_metric(metric, repr(metric))
    return _PLAIN.get(name) or _imported(name if ":" in name else _entry_point(name))


def _as_metric(found: Any, shown: str) -> Metric:
    if isinstance(found, Metric):
        return found
    if hasattr(found, "one_minus"):
        raise UsageError(f"{shown} is a similarity; for a distance, call its one_minus, sqrt or negative_log")
    if isinstance(found, type) or not callable(found):
        raise UsageError(f"{shown} is not a metric: expected a name, a Metric object or a function of two vectors")
    return custom.Compiled(found, None)


def _entry_point(name: str) -> str:
    installed = entry_points(group="nearflow.metrics")
    if name in installed.names:
        return f"{installed[name].module}:{installed[name].attr}"
    known = [*BUILT_IN, *sorted(installed.names)]
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}, or module:object"
    raise UsageError(f"unknown metric {name!r}; {hint}")


def _imported(path: str) -> Metric:
    # A console script does not look in the current folder. Put last, it cannot shadow an installed package.
    if (folder := os.getcwd()) not in sys.path:
        sys.path.append(folder)
    try:
        found = pkgutil.resolve_name(path)
    except Exception as cause:
        raise UsageError(f"cannot load the metric {path}: {type(cause).__name__}: {cause}") from cause
    return _as_metric(found, path).called(path)
