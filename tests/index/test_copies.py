import numpy as np
import pytest

from nearflow import metrics
from nearflow.index import Index
from nearflow.index.queries import Queries
from tests.index.model import Checked, churn, counting, random_queries, sparse_rows


def repeated(rng, count):
    """Row numbers, most of them one of a few favourites, which change every 2,000."""
    favourites = np.arange(count) // 2000 * 3 + rng.integers(3, size=count)
    return np.where(rng.random(count) < 0.8, favourites, rng.integers(count, size=count))


@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize("kind", ["dense", "sparse", "bits"])
def test_vectors_that_repeat_and_then_die_out_are_searched_exactly(kind, keys):
    rng = np.random.default_rng(keys)
    name, dim, data = {
        "dense": ("euclidean", 6, rng.integers(3, size=(7000, 6)).astype(np.float32)),
        "sparse": ("dot", None, sparse_rows(rng, 7000)),
        "bits": ("hamming", 40, rng.integers(256, size=(7000, 5), dtype=np.uint8)),
    }[kind]
    churn(rng, Checked(metrics.get(name), kind, dim), data[repeated(rng, 7000)], window=1500, keys=keys)


def test_vectors_that_hash_alike_are_not_taken_for_copies():
    """The hash reads only whole 32-bit words, so it cannot tell these apart."""
    rng = np.random.default_rng(0)
    data = rng.integers(2, size=(3000, 2), dtype=np.uint8)
    churn(rng, Checked(metrics.get("hamming"), "bits", 16), data, window=1000)


def test_copies_that_come_in_any_order_and_are_renumbered_still_tie_by_born():
    rng = np.random.default_rng(0)
    checked, data = Checked(metrics.get("euclidean"), "dense", 2), rng.integers(2, size=(12_000, 2)).astype(np.float32)

    def check():
        checked.check(random_queries(rng, checked, data[:30] + 0.25, rng.integers(6000, 20_000, size=30), None))

    for born in rng.permutation(12_000).reshape(3, -1):
        checked.add(data[born], born)
        checked.reclaim(0)
        check()
    checked.reclaim(0)
    check()
    checked.kill(np.arange(9000), 1)
    assert checked.reclaim(1) is not None
    check()


def test_a_query_measures_few_of_many_copies():
    metric, calls = counting(metrics.get("euclidean"))
    index = Index(metric, "dense", 8, np.float32)
    index.add(np.ones((50_000, 8), np.float32), np.arange(50_000))
    found = index.search(Queries(np.zeros((1, 8), np.float32), np.array([200])))
    assert index.born[found.rows].tolist() == list(range(200)) and calls[0] < 100
