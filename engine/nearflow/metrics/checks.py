"""The suite of checks that every metric passes, the built-in ones and yours."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from nearflow.errors import NearflowError, UsageError
from nearflow.metrics import inputs, lookup
from nearflow.metrics.custom import Compiled
from nearflow.metrics.metric import Metric
from nearflow.vectors import Array, Kind, Sparse, Vectors

_MOST_ROWS = 120  # The triangle inequality is checked on all triples.
_RELATIVE, _ABSOLUTE = 1e-9, 1e-7  # Rounding. A square root of a difference keeps only half of float64's digits.


def check_metric(metric: Any, sample: Any = None, *, vectors: Kind | None = None, **params: Any) -> None:
    """Raise a NearflowError that lists what is wrong with a metric, given as to `metrics.get`.

    It is tried on up to 120 rows of `sample`, by default seeded vectors with no negative value.
    """
    metric = lookup.get(metric, **params)
    kind = vectors or ("sparse" if inputs.is_sparse(sample) else "dense")
    rows = _made_up(metric, kind) if sample is None else metric.checked(sample, kind)
    rows = rows[np.arange(min(len(rows), _MOST_ROWS))]
    if len(rows) < 3:
        raise UsageError("check_metric needs a sample of at least 3 vectors")
    distances = metric.between(rows, rows, kind)
    problems = [*_unsteady(metric, rows, kind, distances), *_broken_axioms(metric, rows, distances)]
    if problems:
        raise NearflowError(f"the metric {metric.name} " + "; it ".join(problems))


def _made_up(metric: Metric, kind: Kind) -> Vectors:
    """Random rows, with copies, multiples and midpoints among them, since these are what break axioms."""
    random = np.random.default_rng(0)
    shape = (20, metric.dim or 11)
    plain = random.random(shape) + 0.01
    thinned = random.integers(0, 3, shape)
    matrix = np.vstack([plain, plain[:5], 2 * plain[:5], (plain[1:] + plain[:-1]) / 2, thinned])
    rows = inputs.read(np.packbits(matrix > 0.5, axis=1) if kind == "bits" else matrix, kind)
    return rows[np.setdiff1d(np.arange(len(rows)), list(metric.faults(rows, kind)))]


def _unsteady(metric: Metric, rows: Vectors, kind: Kind, distances: Array) -> Iterator[str]:
    """An output is the same under any batching only if a distance depends on nothing but its two vectors."""
    if not np.array_equal(metric.between(rows, rows, kind), distances):
        yield "gives other distances when asked again"
        return
    for part in np.split(np.arange(len(rows))[::-1], [1, 3, 10]):
        if len(part) and not np.array_equal(metric.between(rows, rows[part], kind), distances[:, part]):
            yield "gives distances that depend on the other items in the batch (a matrix product's last bits may)"
            break
    try:
        copy = pickle.loads(pickle.dumps(metric))
    except Exception as cause:
        yield f"cannot be sent to another process: {cause}"
    else:
        if not np.array_equal(copy.between(rows, rows, kind), distances):
            yield "gives other distances once it has been pickled"
    if isinstance(metric, Compiled) and kind == "dense":
        plain = metric.interpreted(rows[np.arange(3)], rows)
        if pair := _first(~np.isclose(plain, distances[:3], _RELATIVE, _ABSOLUTE)):
            yield f"gives {distances[pair]} when compiled but {plain[pair]} in Python, for rows {pair}"


def _broken_axioms(metric: Metric, rows: Vectors, distances: Array) -> Iterator[str]:
    claims = metric.axioms
    if claims.non_negative and (pair := _first(distances < 0)):
        yield f"claims non_negative, but rows {pair} are at {distances[pair]}"
    if claims.zero_only_for_equals:
        equal = _equal(rows)
        if pair := _first(np.where(equal, np.abs(distances) > _ABSOLUTE, distances == 0)):
            which = "equal" if equal[pair] else "different"
            yield f"claims zero_only_for_equals, but the {which} rows {pair} are at {distances[pair]}"
    if claims.symmetric and (pair := _first(~np.isclose(distances, distances.T, _RELATIVE, _ABSOLUTE))):
        yield f"claims symmetric, but rows {pair} are at {distances[pair]} and, the other way, {distances.T[pair]}"
    if claims.triangle:
        detours = distances[:, :, None] + distances[None]
        if triple := _first(distances[:, None, :] > detours + _RELATIVE * np.abs(detours) + _ABSOLUTE):
            a, b, c = triple
            yield f"claims triangle, but rows {a, c} are at {distances[a, c]}, and at {detours[triple]} by row {b}"


def _equal(rows: Vectors) -> Array:
    if isinstance(rows, Sparse):
        features, columns = np.unique(rows.features, return_inverse=True)
        matrix = np.zeros((len(rows), len(features)))
        matrix[np.repeat(np.arange(len(rows)), np.diff(rows.offsets)), columns] = rows.values
        rows = matrix
    return np.array([np.all(rows == row, axis=1) for row in rows])


def _first(found: Array) -> tuple[int, ...] | None:
    return tuple(np.argwhere(found)[0].tolist()) if found.any() else None
