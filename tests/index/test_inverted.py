import numpy as np
import pytest

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Queries
from nearflow.index.sparse import inverted
from nearflow.vectors import Sparse, offsets_of
from tests.index.model import Checked, churn

PLAIN = [name for name in metrics.BUILT_IN if name not in ("pearson", "mahalanobis", "minkowski")]
METRICS = [metrics.get(name) for name in PLAIN] + [metrics.get("minkowski", p=p) for p in (0.5, 2, 3, 400)]


def words(rng, metric, count, values, vocabulary):
    """Short rows, some empty, whose features are a few common ones and many rare ones."""
    rows = [np.unique(rng.zipf(1.25, size) % vocabulary) for size in rng.integers(7, size=count)]
    if vocabulary > 1000:
        rows = [row[row > 6] for row in rows]
    features = np.concatenate([np.sort(row * -0x61C8864680B583EB) for row in rows])
    drawn = values(len(features))
    vectors = Sparse(offsets_of([len(row) for row in rows]), features, np.abs(drawn) if "kl" in metric.name else drawn)
    return vectors[np.setdiff1d(np.arange(count), list(metric.faults(vectors, "sparse")))]


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_no_true_neighbour_is_dropped(metric, standing):
    rng = np.random.default_rng(len(repr(metric)))
    for keys, vocabulary, values in [
        (1, 5000, lambda count: rng.choice([-1.0, 1.0, 1.0, 2.0], count)),
        (1, 40, lambda count: rng.normal(size=count)),
        (4, 5000, lambda count: rng.normal(size=count) * 10.0 ** rng.choice([-300, -160, -8, 0, 9, 150, 300], count)),
        (4, 12, lambda count: 1e8 + rng.integers(3, size=count)),
    ]:
        data = words(rng, metric, 2200, values, vocabulary)
        churn(rng, Checked(metric, "sparse", None, np.float64, standing=standing), data, window=1000, keys=keys)


def test_rows_beyond_one_segment_are_found(monkeypatch):
    monkeypatch.setattr(inverted, "SLOTS", 128)
    monkeypatch.setattr(inverted, "_ENTRIES", 300)
    rng, metric = np.random.default_rng(0), metrics.get("cosine")
    data = words(rng, metric, 9000, lambda count: rng.random(count, np.float32) + 1, 300)
    churn(rng, Checked(metric, "sparse", None), data, window=2500, keys=3)


def test_a_query_that_shares_nothing_gets_the_earliest_rows():
    count = 40_000
    index = Index(metrics.get("jaccard"), "sparse", None, np.float32)
    born = np.random.default_rng(0).permutation(count)
    index.add(Sparse(np.arange(count + 1), np.arange(count), np.ones(count, np.float32)), born)
    found = index.search(Queries(Sparse(np.array([0, 1]), np.array([-7]), np.ones(1, np.float32)), np.array([4])))
    assert index.born[found.rows].tolist() == [0, 1, 2, 3]
    assert found.distances.tolist() == [1, 1, 1, 1]
