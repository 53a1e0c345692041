import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Queries

K = 10


def clustered(rng, count, drift=0.0):
    centres = np.random.default_rng(0).standard_normal((40, 24))
    noise = rng.standard_normal((count, 24)) * np.linspace(0.5, 0.5 + drift, count)[:, None]
    return (centres[rng.integers(40, size=count)] + noise).astype(np.float32)


def filled(items, name="euclidean", recall=None):
    index = Index(metrics.get(name), "dense", items.shape[1], np.float32, recall=recall)
    index.add(items, np.arange(len(items)))
    return index


def distances(index, vectors, **options):
    return index.search(Queries(vectors, np.full(len(vectors), K), **options)).distances.reshape(-1, K)


@pytest.mark.parametrize(("name", "target"), [("euclidean", 0.8), ("euclidean", 0.95), ("dot", 0.9), ("cosine", 0.99)])
def test_recall_settles_a_little_above_the_target_and_is_reported(name, target, monkeypatch):
    monkeypatch.delenv("NEARFLOW_CELLS", raising=False)
    rng = np.random.default_rng(1)
    items, queries = clustered(rng, 30_000), clustered(rng, 30_000)
    approximate, exact = filled(items, name, target), filled(items, name)
    found = np.concatenate([distances(approximate, batch) for batch in np.split(queries, 60)])
    recall = (found <= distances(exact, queries)[:, -1:]).mean()
    assert target <= recall < 1 - (1 - target) / 10
    assert approximate.measured_recall == pytest.approx(recall, abs=(1 - target) / 2)
    assert exact.measured_recall is None


def test_recall_holds_while_a_drifting_stream_replaces_the_window_ten_times():
    window, batch = 8000, 500
    vectors = clustered(np.random.default_rng(2), 11 * window, drift=3)
    indexes, recalls = [filled(vectors[:window], recall=recall) for recall in (0.9, None)], []
    for born in np.arange(window, len(vectors)).reshape(-1, batch):
        found = []
        for index in indexes:
            index.add(vectors[born], born)
            old = np.flatnonzero(np.isin(index.born[: index.size], born - window))
            index.kill(old, index.born[old] + window)
            found.append(distances(index, vectors[born], at=born - 1))
            index.reclaim(born[-1])
        recalls.append((found[0] <= found[1][:, -1:]).mean())
    assert np.convolve(recalls, np.full(window // batch, batch / window), "valid").min() >= 0.9 - 0.005


def test_approximate_answers_are_full_and_hold_only_live_rows_at_exact_distances():
    rng = np.random.default_rng(3)
    items, queries = clustered(rng, 20_000), clustered(rng, 300)
    index = filled(items, recall=0.5)
    index.kill(np.arange(0, len(items), 2), 0)
    mask = items[:, 0] > 1.5  # Most queries lie far from all that passes.
    for _ in range(10):
        found = index.search(Queries(queries, np.full(300, K), masks=[mask], mask_of=np.zeros(300, np.int64)))
    rows = found.rows.reshape(300, K)
    assert mask[rows].all() and (rows % 2).all()
    assert np.allclose(found.distances.reshape(300, K), np.take_along_axis(cdist(queries, items), rows, 1), 1e-12, 0)


def test_an_approximate_search_finds_nearly_all_exact_copies_even_at_a_low_recall():
    rng = np.random.default_rng(4)
    items = (rng.standard_normal((20_000, 200)) / np.sqrt(np.arange(1, 201))).astype(np.float32)
    index, ones = filled(items, recall=0.5), np.ones(200, np.int64)
    for batch in np.split(rng.permuted(items[:4000], axis=0), 8):
        distances(index, batch)
    for radii in None, np.zeros(200):
        assert np.count_nonzero(index.search(Queries(items[:200], ones, radii=radii)).distances == 0) >= 190


@pytest.mark.parametrize("dim", [3, 8, 64])
def test_recall_is_met_from_the_first_batch(dim):
    points = np.random.default_rng(dim).standard_normal((23_000, dim), np.float32)
    approximate, exact = filled(points[3000:], recall=0.95), filled(points[3000:])
    for batch in np.split(points[:3000], 3):
        assert (distances(approximate, batch) <= distances(exact, batch)[:, -1:]).mean() >= 0.945
