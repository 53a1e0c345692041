"""No screen of the dot-product family drops a true neighbour, with cells or without."""

from dataclasses import replace

import numpy as np
import pytest

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.dot import frame, tuning
from nearflow.index.queries import NEVER, Queries
from tests.index.model import Checked, churn, counting, some_distances

FAMILY = ["euclidean", "sqeuclidean", "cosine", "pearson", "dot", "tanimoto", "mahalanobis", "kl", "symmetric_kl"]
ROWS = 1200
LAYOUTS = [(cells, axes) for axes in ("chosen", "sieved", "narrow") for cells in ("always", "never")]


def normal(rng, dim=40, count=ROWS):
    return rng.standard_normal((count, dim))


def with_outliers(rng, factor):
    data = normal(rng)
    data[[0, 700]] *= factor
    return data


HARD = {
    **{f"dim {dim}": lambda rng, dim=dim: normal(rng, dim) for dim in (1, 2, 3, 130)},
    **{f"times {factor}": lambda rng, factor=factor: normal(rng) * factor for factor in (1e-42, 1e-20, 1e30)},
    **{f"outliers of {factor}": lambda rng, factor=factor: with_outliers(rng, factor) for factor in (1e6, 1e30)},
    "mixed sizes": lambda rng: normal(rng) * 10 ** rng.uniform(-3, 3, (ROWS, 1)),
    "duplicates": lambda rng: normal(rng, count=60)[rng.integers(60, size=ROWS)],
    "all equal": lambda rng: np.tile(normal(rng, count=1), (ROWS, 1)),
    "ties on a grid": lambda rng: rng.integers(3, size=(ROWS, 6)),
    "offset": lambda rng: normal(rng) + 30000,
    "tight far clusters": lambda rng: normal(rng, count=8)[rng.integers(8, size=ROWS)] * 1e4 + normal(rng),
    "two far clusters": lambda rng: rng.choice([-1e4, 1e4], (ROWS, 1)) + normal(rng, 2),
    "steep spectrum": lambda rng: normal(rng, 130) * 0.9 ** np.arange(130),
    "sorted": lambda rng: np.sort(normal(rng, 5), axis=0),
}
FLOAT64 = {
    **{f"times {factor}": lambda rng, factor=factor: normal(rng) * factor for factor in (1e-310, 1e-160, 1e120, 1e160)},
    "any sizes": lambda rng: normal(rng, 8) * 10 ** rng.uniform(-300, 300, (ROWS, 1)),
    "offset": lambda rng: normal(rng) + 1e12,
    "tight far clusters": lambda rng: normal(rng, count=8)[rng.integers(8, size=ROWS)] * 1e9 + normal(rng),
}


def force(monkeypatch, layout):
    """Cells on or off; and axes as the index would choose them, or a few arbitrary ones, with a sieve or without."""
    cells, axes = LAYOUTS[layout % len(LAYOUTS)]
    monkeypatch.setenv("NEARFLOW_CELLS", cells)

    def tune(sample, *sizes):
        chosen, dim = tuning.tune(sample, *sizes), sample.shape[1]
        if axes == "chosen":
            return chosen
        width = (2 * dim + 2) // 3
        turned = np.linalg.qr(np.random.default_rng(0).standard_normal((dim, width)))[0]
        return replace(chosen, axes=turned, width=width, routed=min(width, 5), sieved=axes == "sieved")

    monkeypatch.setattr(frame, "tune", tune)


def metric_and_data(rng, name, data):
    """The metric, and those of the rows that it takes."""
    mixing = rng.standard_normal((data.shape[1], 2 * data.shape[1])) * 10 ** rng.uniform(-2, 2, (data.shape[1], 1))
    metric = metrics.get(name, covariance=mixing @ mixing.T) if name == "mahalanobis" else metrics.get(name)
    data = np.abs(data) if "kl" in name else data
    return metric, np.delete(data, list(metric.faults(data, "dense")), axis=0)


def check_static(rng, name, data, standing):
    metric, data = metric_and_data(rng, name, data)
    if not len(data):
        return
    queries, rows = data[:13], data[10:]
    checked = Checked(metric, "dense", data.shape[1], data.dtype, standing=standing)
    radii = some_distances(rng, metric.between(rows, queries, "dense"), len(rows)) if standing else None
    checked.add(rows, rng.permutation(len(rows)), radii=radii)
    checked.check(Queries(queries, np.full(13, NEVER) if standing else rng.choice([1, 10, 100], 13)))


@pytest.mark.parametrize("name", FAMILY)
def test_hard_data_is_searched_exactly(name, monkeypatch):
    cases = [
        (case, dtype, cases[case]) for dtype, cases in [(np.float32, HARD), (np.float64, FLOAT64)] for case in cases
    ]
    for number, (case, dtype, make) in enumerate(cases, start=FAMILY.index(name)):
        rng = np.random.default_rng(number)
        data = make(rng).astype(dtype)
        for layout, standing in (number, False), (number + 3, False), (number + 1, True):
            print(case, dtype, layout, standing)
            force(monkeypatch, layout)
            check_static(rng, name, data, standing)


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("name", FAMILY)
def test_a_drifting_stream_is_searched_exactly(name, standing, monkeypatch):
    number = FAMILY.index(name) + standing
    force(monkeypatch, number)
    rng = np.random.default_rng(number)
    phases = [normal(rng, 24, 3000) * 0.7 ** rng.permutation(24) * size + normal(rng, 24, 1) for size in (1, 1e3, 1e-2)]
    metric, data = metric_and_data(rng, name, np.concatenate(phases).astype(np.float32))
    churn(rng, Checked(metric, "dense", 24, standing=standing), data, window=2500, keys=rng.choice([1, 5]), asked=12)


@pytest.mark.parametrize("dim", [100, 1100])
def test_wide_vectors_get_fitted_axes_and_are_searched_exactly(dim):
    rng = np.random.default_rng(dim)
    data = (normal(rng, 30, 12_000) * 0.9 ** np.arange(30) @ normal(rng, dim, 30) + normal(rng, dim, 12_000)).astype(
        np.float32
    )
    check_static(rng, "euclidean", data, standing=False)


@pytest.mark.parametrize("name", FAMILY)
def test_a_screen_leaves_few_rows_to_measure_after_the_data_has_moved_far(name):
    rng = np.random.default_rng(0)
    metric, data = metric_and_data(rng, name, (normal(rng, 32, 24_000) * 0.9 ** np.arange(32)).astype(np.float32))
    data[:8000] = data[:8000] * 100 + 1000
    counted, calls = counting(metric)
    index = Index(counted, "dense", 32, np.float32)
    for born in np.arange(len(data)).reshape(-1, 1000):
        index.add(data[born], born)
        index.kill(np.flatnonzero(index.born[: index.size] <= born[-1] - 6000), born[-1])
        index.reclaim(born[-1])
    index.search(Queries(data[8000:8100], np.full(100, 10)))
    assert 10 <= calls[0] / 100 < (1000 if "kl" in name else 300)
