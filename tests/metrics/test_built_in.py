"""One suite for every built-in metric. Expected values come from SciPy or plain arithmetic."""

import math
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist

from nearflow import NearflowError, UsageError, metrics
from nearflow.metrics import inputs

ORDERS = (0.3, 0.5, 1, 1.5, 2, 2.7, 3, 7.5, 20, math.inf)
CASES = [(name, None) for name in metrics.BUILT_IN if name != "minkowski"] + [("minkowski", p) for p in ORDERS]
each_metric = pytest.mark.parametrize(("name", "p"), CASES)
# How a distance changes when both vectors are multiplied by c: by c to this power.
DEGREES = dict.fromkeys(["euclidean", "manhattan", "chebyshev", "minkowski", "mahalanobis"], 1)


def covariance(dim):
    mix = np.random.default_rng(dim).normal(size=(dim, dim))
    return mix @ mix.T + np.eye(dim)


def made(name, p, dim):
    return metrics.get(name, p=p, covariance=covariance(dim) if name == "mahalanobis" else None)


def expected(name, p, a, b):
    a, b = a.astype(float), b.astype(float)
    products, dim = a @ b.T, a.shape[1]
    match name:
        case "dot":
            return -products
        case "tanimoto":
            return 1 - products / ((a * a).sum(1)[:, None] + (b * b).sum(1) - products)
        case "kl":
            return stats.entropy(a[:, None], b[None], axis=2)
        case "symmetric_kl":
            return (expected("kl", p, a, b) + expected("kl", p, b, a).T) / 2
        case "hamming":
            return cdist(a, b, name) * dim
        case "jaccard":
            return cdist(a != 0, b != 0, name)
        case "minkowski":
            return cdist(a, b, name, p=p)
        case "mahalanobis":
            return cdist(a, b, name, VI=np.linalg.inv(covariance(dim)))
    return cdist(a, b, {"manhattan": "cityblock", "pearson": "correlation"}.get(name, name))


def sample(name, count, dim, zeros=0.0):
    rng = np.random.default_rng([count, dim])
    rows = rng.normal(size=(count, dim)).round(1) + 0.03
    rows[:, 1:] *= rng.random((count, dim - 1)) >= zeros
    rows[:, 0] += 0.01
    return np.abs(rows) if "kl" in name else rows


@pytest.mark.parametrize("dim", [2, 9, 37, 300])
@each_metric
def test_dense_distances_agree_with_scipy(name, p, dim):
    a, b, metric = sample(name, 70, dim, 0.02), sample(name, 300, dim, 0.02), made(name, p, dim)
    np.testing.assert_allclose(metric.pairwise(a, b), expected(name, p, a, b), rtol=1e-11, atol=1e-12)
    for rounded in (a[:5], b), (a[:5].astype(np.float32), b.astype(np.float32)):
        np.testing.assert_allclose(metric.between(*rounded, "dense"), expected(name, p, *rounded), 1e-11, 1e-12)


@pytest.mark.parametrize(("dim", "zeros"), [(6, 0.5), (3000, 0.3)])
@each_metric
def test_sparse_distances_agree_with_scipy(name, p, dim, zeros):
    a, b = sample(name, 8, dim, zeros), sample(name, 20, dim, zeros)
    if name in ("pearson", "mahalanobis"):
        with pytest.raises(UsageError, match="takes dense vectors, not sparse"):
            made(name, p, 6).pairwise(sparse.csr_array(a))
        return
    found = made(name, p, dim).pairwise(sparse.coo_array(a), sparse.csc_matrix(b))
    np.testing.assert_allclose(found, expected(name, p, a, b), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("dim", [5, 64, 167, 2048])
@pytest.mark.parametrize("name", ["hamming", "jaccard", "tanimoto", "cosine"])
def test_distances_between_bits_agree_with_scipy(name, dim):
    bits = sample(name, 30, dim, 0.6) != 0
    found = metrics.get(name).pairwise(np.packbits(bits, axis=1), vectors="bits")
    np.testing.assert_allclose(found, expected(name, None, bits, bits), rtol=1e-12, atol=1e-15)


@each_metric
def test_a_vector_is_at_exactly_zero_from_itself(name, p):
    for dim in 3, 19, 131:
        rows, metric = sample(name, 40, dim, 0.1), made(name, p, dim)
        for distances in metric.pairwise(rows), metric.between(*[rows.astype(np.float32)] * 2, "dense"):
            assert not distances.diagonal().any() or name == "dot"
            assert not np.signbit(distances[distances == 0]).any()


@each_metric
def test_a_distance_does_not_depend_on_where_the_vectors_lie_in_memory(name, p):
    rows, metric = sample(name, 70, 77).astype(np.float32), made(name, p, 77)
    distances = metric.between(rows, rows, "dense")
    for shift in 1, 3, 8:
        moved = np.empty(rows.size + shift, np.float32)[shift:].reshape(rows.shape)
        moved[:] = rows
        assert np.array_equal(metric.between(moved[:3], moved[5:], "dense"), distances[:3, 5:])


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-530, 2.0**520, 2.0**960])
@pytest.mark.parametrize(("name", "p"), [case for case in CASES if case[0] not in ("dot", "sqeuclidean")])
def test_huge_and_tiny_values_lose_nothing(name, p, scale):
    rows, metric = sample(name, 10, 9, 0.1), made(name, p, 9)
    found = metric.pairwise(rows * scale) / scale ** DEGREES.get(name, 0)
    np.testing.assert_allclose(found, expected(name, p, rows, rows), rtol=1e-11, atol=1e-12)


@each_metric
def test_no_finite_vectors_give_nan(name, p):
    rng, metric = np.random.default_rng(0), made(name, p, 4)
    rows = rng.choice([0, 5e-324, 1e-200, 1, 1e200, 1.7e308], (200, 4)) * rng.choice([1, 1, 1, -1], (200, 4))
    rows = np.delete(rows, list(metric.faults(rows, "dense")), axis=0)
    assert not np.isnan(metric.between(rows, rows, "dense")).any()


@each_metric
def test_each_claimed_axiom_holds_for_each_kind_of_vector(name, p):
    metric = made(name, p, 5)
    for kind in metric.kinds:
        metrics.check_metric(metric, vectors=kind)
    metrics.check_metric(metric, sample(name, 120, 5, 0.3))


@each_metric
def test_each_denied_axiom_has_a_counterexample(name, p):
    metric = made(name, p, 3)
    rows = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0], [3, 0, 0], [2, 1, 0], [1, 9, 1], [9, 1, 1], [5, 5, 1]]
    for axiom in (axiom for axiom, kept in asdict(metric.axioms).items() if not kept):
        with pytest.raises(NearflowError, match=f"claims {axiom}"):
            metrics.check_metric(replace(metric, axioms=metrics.Axioms(**{axiom: True})), rows)


@pytest.mark.parametrize(
    ("name", "a", "b", "distance"),
    [
        ("euclidean", [1, 2, 3], [4, 5, 6], 5.196152422706632),
        ("sqeuclidean", [1, 2, 3], [4, 5, 6], 27),
        ("manhattan", [1, 2, 3], [4, 5, 6], 9),
        ("chebyshev", [1, 2, 3], [4, 5, 6], 3),
        ("euclidean", [1e15, 1e15], [1e15 + 3, 1e15 + 4], 5),
        ("cosine", [0.1, 0, 0.7], [0, 0.3, 0], 1),
        ("cosine", [1, 1, 4], [-2, -2, -8], 2),
        ("pearson", [1e16, 1e16 + 2, 1e16 + 4], [3, 2, 1], 2),
        ("dot", [1e200, 1e200], [1e200, -1e200], 0),
        ("tanimoto", [0, 0], [0, 0], 0),
        ("tanimoto", [1], [-1], 4 / 3),
        ("tanimoto", [1] * 7 + [0] * 3, [True] * 10, 0.3),
        ("jaccard", [2] * 7 + [0] * 3, [True] * 10, 0.3),
        ("jaccard", [0, 0], [0, -0.0], 0),
        ("hamming", "ACGé😀", "ACTe😀", 2),
        ("kl", [1, 1], [1, 0], math.inf),
        ("kl", [1, 0], [1, 1], math.log(2)),
        ("kl", [1, 2, 7], [3, 6, 21], 0),
        ("symmetric_kl", [1, 0], [1, 1], math.inf),
    ],
)
def test_known_distances_are_exact(name, a, b, distance):
    assert metrics.get(name).distance(a, b) == distance
    assert metrics.get(name).pairwise([a], [b]).tolist() == [[distance]]


def test_minkowski_ties_equal_sums_and_survives_a_large_order():
    assert metrics.get("minkowski", p=3).pairwise([[0, 0, 0]], [[3, 4, 5], [6, 0, 0]]).tolist() == [[6, 6]]
    assert metrics.get("minkowski", p=400).distance([0, 0], [90, 90]) == pytest.approx(90 * 2 ** (1 / 400), 1e-15)
    assert metrics.get("minkowski", p=1e308).distance([0, 0], [90, 80]) == 90


@pytest.mark.parametrize(
    ("name", "kind", "causes"),
    [
        ("cosine", "dense", {0: "zero"}),
        ("cosine", "sparse", {0: "zero"}),
        ("pearson", "dense", {0: "constant", 2: "constant"}),
        ("kl", "dense", {0: "zero sum", 1: "negative"}),
        ("symmetric_kl", "sparse", {0: "zero sum", 1: "negative"}),
        ("tanimoto", "dense", {}),
    ],
)
def test_rows_with_no_distance_are_named_with_their_cause(name, kind, causes):
    faults = metrics.get(name).faults(inputs.read([[0, 0], [3, -1], [0.1, 0.1], [0, 2]], kind), kind)
    assert faults.keys() == causes.keys()
    assert all(causes[row] in faults[row] for row in causes)


@pytest.mark.parametrize(
    ("name", "a", "b", "kind", "message"),
    [
        ("euclidean", [1, 2], [1, 2, 3], None, "differ in length: 2 and 3"),
        ("euclidean", [1, math.nan], [1, 2], None, "NaN"),
        ("euclidean", [], [], None, "at least one value"),
        ("euclidean", "ab", "cd", None, "real numbers"),
        ("euclidean", [1j], [1], None, "real numbers"),
        ("euclidean", [[1, 2]], [[1, 2]], None, "shape"),
        ("euclidean", "ff", "0f", "bits", "not bits"),
        ("hamming", "abc", "ab", None, "differ in length"),
        ("hamming", "zz", "00", "bits", "hex"),
        ("hamming", [256], [0], "bits", "0 to 255"),
        ("cosine", "00", "0f", "bits", "zero vector"),
        ("mahalanobis", [1, 2], [3, 4], None, "has 2 values; this mahalanobis metric takes 3"),
    ],
)
def test_bad_vectors_are_refused_with_their_cause(name, a, b, kind, message):
    with pytest.raises(UsageError, match=message):
        made(name, None, 3).distance(a, b, vectors=kind)


def test_sparse_input_may_hold_repeats_and_zeros_in_any_order():
    untidy = sparse.csr_array(([1.0, 0.0, 2.0, 3.0], [2, 1, 0, 2], [0, 4]), shape=(1, 3))
    assert metrics.get("hamming").distance(untidy, [2, 0, 4]) == 0
    assert untidy.data.tolist() == [1, 0, 2, 3]


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("euclidian", {}, "did you mean 'euclidean'"),
        ("l7", {}, "use one of euclidean"),
        ("minkowski", {}, "needs p"),
        ("minkowski", {"p": 0}, "above 0"),
        ("minkowski", {"p": math.nan}, "above 0"),
        ("cosine", {"p": 2}, "only with .* minkowski"),
        ("cosine", {"covariance": np.eye(2)}, "only with .* mahalanobis"),
        ("cosine", {"q": 2}, "unknown metric parameter 'q'"),
        ("mahalanobis", {}, "needs covariance"),
        (7, {}, "not a metric"),
    ],
)
def test_a_wrong_name_or_parameter_is_refused(name, params, message):
    with pytest.raises(UsageError, match=message):
        metrics.get(name, **params)
