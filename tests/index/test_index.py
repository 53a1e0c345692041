import numpy as np
import pytest
from scipy import sparse

from nearflow import metrics
from nearflow.vectors import Sparse
from tests.index.model import Checked, churn


def sparse_rows(rng, count):
    matrix = sparse.random(count, 60, 0.1, "csr", np.float32, rng)
    return Sparse(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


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
