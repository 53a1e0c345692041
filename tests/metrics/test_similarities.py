import math
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import sparse

from nearflow import KNN, NearflowError, UsageError, metrics

A, B = [1, 2, 0, 1], [3, 4, 1, 0]
SCORES = {
    "cosine": 11 / math.sqrt(6 * 26),
    "pearson": np.corrcoef(A, B)[0, 1],
    "jaccard": 2 / 4,
    "tanimoto": 11 / (6 + 26 - 11),
}


def gaussian(a, b):
    return np.exp(-np.sum((a - b) ** 2))


@pytest.mark.parametrize(("name", "s"), SCORES.items())
def test_a_built_in_similarity_gives_three_distances(name, s):
    similarity = metrics.similarity(name)
    assert similarity.score(A, B) == pytest.approx(s, 1e-14)
    np.testing.assert_allclose(similarity.pairwise([A, B]), [[1, s], [s, 1]], rtol=1e-14)
    assert similarity.one_minus() is metrics.get(name)
    assert similarity.sqrt(2).distance(A, B) == pytest.approx(math.sqrt(2 * (1 - s)), 1e-14)
    assert similarity.negative_log().distance(A, B) == pytest.approx(-math.log(s), 1e-14)


@pytest.mark.parametrize("name", SCORES)
def test_derived_distances_keep_the_axioms_that_they_claim_and_no_others(name):
    rows = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0], [2, 1, 0], [1, 9, 1], [9, 1, 1], [5, 5, 1]]
    for metric in metrics.similarity(name).sqrt(), metrics.similarity(name).negative_log():
        for kind in metric.kinds:
            metrics.check_metric(metric, vectors=kind)
        metrics.check_metric(metric, np.random.default_rng(0).normal(size=(120, 3)))
        for axiom in (axiom for axiom, kept in asdict(metric.axioms).items() if not kept):
            with pytest.raises(NearflowError, match=f"claims {axiom}"):
                metrics.check_metric(replace(metric, axioms=metrics.Axioms(**{axiom: True})), rows)


def test_a_share_is_one_division_for_each_kind_of_vector():
    jaccard, three, ten = metrics.similarity("jaccard"), [1] * 3 + [0] * 7, [1] * 10
    assert jaccard.score(three, ten) == jaccard.score(sparse.csr_array([three]), ten) == 0.3
    assert jaccard.score("e00", "ffc", vectors="bits") == 0.3
    assert jaccard.score([0], [0]) == metrics.similarity("tanimoto").score([0], [0]) == 1


@pytest.mark.parametrize("own", [gaussian, metrics.vectorized(lambda a, B: np.exp(-np.sum((a - B) ** 2, axis=1)))])
def test_a_users_similarity_gives_three_distances(own):
    similarity, s = metrics.similarity(own), math.exp(-10)
    assert similarity.one_minus().distance(A, B) == pytest.approx(1 - s, 1e-14)
    assert similarity.sqrt(2).distance(A, B) == pytest.approx(math.sqrt(2 - 2 * s), 1e-14)
    distances, rows = KNN(2, similarity.negative_log()).fit([[0], [2], [500]]).kneighbors([[3], [501]])
    np.testing.assert_allclose(distances, [[1, 9], [1, math.inf]], rtol=1e-14)
    assert rows.tolist() == [[1, 0], [2, -1]]


@pytest.mark.parametrize("own", [lambda a, b: 1.5, metrics.vectorized(lambda a, B: np.full(len(B), 1.5))])
def test_a_similarity_above_one_is_named_as_the_cause(own):
    with pytest.raises(NearflowError, match="similarity above 1"):
        metrics.similarity(own).sqrt().distance(A, B)


def test_wrong_uses_are_refused():
    with pytest.raises(UsageError, match="euclidean is not a similarity"):
        metrics.similarity("euclidean")
    with pytest.raises(UsageError, match="c must be"):
        metrics.similarity("cosine").sqrt(0)
    with pytest.raises(UsageError, match="zero vector"):
        metrics.similarity("cosine").sqrt().distance([0, 0], [1, 1])
    with pytest.raises(UsageError, match="one_minus"):
        metrics.get(metrics.similarity("cosine"))
