import numpy as np
import pytest

from nearflow import UsageError, metrics

ROWS = np.random.default_rng(0).normal(size=(5000, 4)) * [1, 1e-6, 1e6, 3] + [1e9, 0, 0, 5]


def test_the_estimate_is_the_sample_covariance_however_the_rows_are_split():
    whole = metrics.estimate_covariance([ROWS])
    np.testing.assert_allclose(whole, np.cov((ROWS - ROWS[0]).T), rtol=1e-9)
    for cuts in [1], [0, 0, 1023, 1025, 4999], range(7, 5000, 7):
        assert np.array_equal(metrics.estimate_covariance(np.split(ROWS, cuts)), whole)


@pytest.mark.parametrize("blocks", [[], [ROWS[:4]]])
def test_too_few_rows_give_no_estimate(blocks):
    with pytest.raises(UsageError, match="more vectors than"):
        metrics.estimate_covariance(blocks)


def test_the_units_of_a_column_do_not_matter():
    metric = metrics.get("mahalanobis", covariance=np.diag([1e-200, 1e200]))
    assert metric.distance([0, 0], [3e-100, 4e100]) == pytest.approx(5, 1e-15)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "not positive definite"),
        ([[1, 0], [0, 0]], "column 1 has no positive variance"),
        ([[2, 1], [0, 2]], "not symmetric"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
        ([[np.nan]], "NaN"),
        ("cov.npy", "square matrix of numbers"),
    ],
)
def test_a_matrix_that_is_no_covariance_is_refused(covariance, message):
    with pytest.raises(UsageError, match=message):
        metrics.get("mahalanobis", covariance=covariance)


@pytest.mark.parametrize("seed", range(20))
def test_a_column_that_is_a_sum_of_others_is_refused_despite_rounding(seed):
    free = np.random.default_rng(seed).normal(size=(200, 3))
    covariance = metrics.estimate_covariance([np.column_stack([free, free @ [0.3, 0.7, 1.1]])])
    with pytest.raises(UsageError, match="not positive definite"):
        metrics.get("mahalanobis", covariance=covariance)
