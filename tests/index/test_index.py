from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearflow import metrics
from nearflow.errors import NearflowError
from nearflow.index import Index, pilot
from nearflow.index.queries import Queries
from tests.index.model import Checked, churn, counting, sparse_rows


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.parametrize("keys", [1, 50])
@pytest.mark.parametrize("kind", ["dense", "sparse", "bits"])
def test_a_churning_index_answers_like_a_sort_of_all_distances(kind, keys, standing):
    rng = np.random.default_rng(keys)
    name, dim, data = {
        "dense": ("euclidean", 20, rng.integers(4, size=(6000, 20)).astype(np.float32)),
        "sparse": ("manhattan", None, sparse_rows(rng, 6000)),
        "bits": ("hamming", 72, rng.integers(256, size=(6000, 9), dtype=np.uint8)),
    }[kind]
    churn(rng, Checked(metrics.get(name), kind, dim, standing=standing), data, window=1500, keys=keys)


@pytest.mark.parametrize("keys", [1, 4])
@pytest.mark.parametrize("window", [5, 120])
def test_a_window_much_shorter_than_its_batches_is_searched_exactly(window, keys):
    rng = np.random.default_rng(window)
    data = rng.standard_normal((5000, 8)).astype(np.float32)
    churn(rng, Checked(metrics.get("cosine"), "dense", 8), data, window=window, keys=keys, asked=100)


@pytest.mark.parametrize("standing", [False, True])
def test_a_vectorized_metric_is_asked_in_the_right_direction(standing):
    rng = np.random.default_rng(0)
    excess = metrics.vectorized(lambda a, B: np.maximum(a - B, 0).sum(axis=1))
    data = rng.integers(9, size=(1200, 4)).astype(np.float32)
    churn(rng, Checked(excess, "dense", 4, standing=standing), data, window=500, keys=3)


@pytest.mark.parametrize(
    "metric",
    [metrics.compiled(lambda a, b: np.sqrt(b[0])), metrics.vectorized(lambda a, B: np.where(B[:, 0] < 0, np.nan, 1))],
)
def test_nan_from_a_custom_metric_is_an_error(metric):
    index = Index(metric, "dense", 1, np.float64)
    index.add(np.array([[1.0], [-1.0], [4.0]]), np.arange(3))
    with pytest.raises(NearflowError, match="NaN"):
        index.search(Queries(np.zeros((1, 1)), np.ones(1, np.int64)))


def test_any_number_of_queries_may_ask_for_any_k_from_several_threads():
    rng = np.random.default_rng(0)
    data = rng.integers(30, size=(3000, 3)).astype(np.float32)
    checked = Checked(metrics.get("euclidean"), "dense", 3)
    checked.add(data, rng.permutation(3000))
    batches = [Queries(data[:2100], np.full(2100, 2)), Queries(data[:70], rng.choice([1, 1000, 50_000], 70))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(checked.check, batches * 2))


def test_a_query_measures_only_rows_of_its_space_that_pass_its_filter():
    rng = np.random.default_rng(0)
    metric, calls = counting(metrics.get("euclidean"))
    index, data = Index(metric, "dense", 8, np.float32), rng.standard_normal((40_000, 8)).astype(np.float32)
    spaces = np.where(np.arange(40_000) < 10_000, 7, 10**12 + np.arange(40_000) // 3)
    index.add(data, np.arange(40_000), spaces)
    mask, asked = np.arange(40_000) % 2000 == 0, np.array([7, spaces[30_000], 8])
    found = index.search(Queries(data[:3], np.full(3, 10), None, asked, masks=[mask], mask_of=np.array([0, -1, -1])))
    assert np.diff(found.offsets).tolist() == [5, 3, 0] and calls[0] == 8


def test_a_large_k_is_exact_even_where_the_pilot_guesses_too_small_a_radius():
    size, rng = 12_000, np.random.default_rng(0)
    data = rng.standard_normal((size, 4)).astype(np.float32)
    data[pilot.sample_of(size)] *= 0.1
    checked = Checked(metrics.get("euclidean"), "dense", 4)
    checked.add(data, np.arange(size))
    queries = Queries(np.vstack([np.zeros(4), 3 * data[:9]]).astype(np.float32), np.arange(990, 1000))
    assert pilot.wants_pilot(queries, size)
    checked.check(queries)
