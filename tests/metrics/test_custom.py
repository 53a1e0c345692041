import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import distance

from nearflow import KNN, NearflowError, UsageError, metrics

ROWS = np.random.default_rng(0).normal(size=(400, 37))
TRUE_METRIC = metrics.Axioms(non_negative=True, zero_only_for_equals=True, symmetric=True, triangle=True)
MODULE = """
import threading
import numpy as np
from nearflow import metrics

def order(p):
    return metrics.vectorized(lambda a, B: np.sum(np.abs(a - B) ** p, axis=1) ** (1 / p))

l1, l3 = order(1), order(3)
lock = threading.Lock()

@metrics.vectorized
def locked(a, B):
    with lock:
        return np.abs(a - B).sum(axis=1)
"""


@metrics.compiled(axioms=TRUE_METRIC, sparse=True)
def as_arrays(a, b):
    return np.sum(np.abs(a - b) ** 1.5) ** (1 / 1.5)


@metrics.compiled
def as_a_loop(a, b):
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i] - b[i]) ** 1.5
    return total ** (1 / 1.5)


@metrics.vectorized(axioms=TRUE_METRIC)
def as_rows(a, B):
    return np.sum(np.abs(a - B) ** 1.5, axis=1) ** (1 / 1.5)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, holding a module of metrics."""
    (tmp_path / "own_norms.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("own_norms", None)


@pytest.mark.parametrize("metric", [as_arrays, as_a_loop, as_rows], ids=repr)
def test_each_form_gives_scipys_distances_and_neighbours(metric):
    truth = distance.cdist(ROWS[:20], ROWS, "minkowski", p=1.5)
    np.testing.assert_allclose(metric.pairwise(ROWS[:20], ROWS), truth, rtol=1e-13)
    assert np.array_equal(KNN(7, metric).fit(ROWS).kneighbors(ROWS[:20])[1], truth.argsort()[:, :7])
    assert (metric.kernel("dense", np.float64) is None) == (metric is as_rows)
    metrics.check_metric(metric)


def test_a_compiled_metric_takes_sparse_and_very_long_vectors():
    rows = sparse.random(4, 9000, 0.5, "csr", rng=0)
    truth = distance.cdist(rows.toarray(), rows.toarray(), "minkowski", p=1.5)
    np.testing.assert_allclose(as_arrays.pairwise(rows), truth, rtol=1e-13)
    np.testing.assert_allclose(as_arrays.pairwise(rows.toarray()), truth, rtol=1e-13)


def test_a_function_that_cannot_be_compiled_runs_as_python_with_a_warning():
    with pytest.warns(UserWarning, match="cannot compile .*canberra"):
        model = KNN(3, distance.canberra).fit(ROWS)
    truth = np.sort(distance.cdist(ROWS[:2], ROWS, "canberra"))[:, :3]
    np.testing.assert_allclose(model.kneighbors(ROWS[:2])[0], truth, rtol=1e-13)


def test_a_function_that_changes_its_arguments_harms_no_stored_vector():
    def careless(a, b):
        b -= a
        return np.abs(b).sum()

    model = KNN(1, careless).fit(ROWS)
    assert model.kneighbors(ROWS[:9])[1].ravel().tolist() == list(range(9))


def picky(a, b):
    if a[0] > 1:
        raise ValueError("too far east")
    return 1.0


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (picky, "picky raised ValueError: too far east"),
        (lambda a, b: a[99], "raised IndexError"),
        (lambda a, b: np.sqrt(np.sum(a - b)), "returned NaN"),
        (metrics.vectorized(lambda a, B: np.log(B[:, 0])), "returned NaN"),
        (metrics.vectorized(lambda a, B: {}["size"]), "raised KeyError: 'size'"),
        (metrics.vectorized(lambda a, B: np.abs(a - B).sum()), "must return one number for each of .* items"),
    ],
)
def test_a_failing_metric_gives_an_error_that_names_it_and_the_cause(metric, message):
    metric = metrics.get(metric)
    for use in metric.pairwise, KNN(3, metric).fit(ROWS).kneighbors:
        with pytest.raises(NearflowError, match=f"the metric .*test_custom.*{message}"):
            use(ROWS[:30])


def test_module_colon_object_loads_from_the_current_folder_and_is_the_name(folder):
    l1, l3 = metrics.get("own_norms:l1"), metrics.get("own_norms:l3")
    assert (l1.name, l3.name) == ("own_norms:l1", "own_norms:l3")
    assert l1.distance([0, 0], [3, 4]) == 7


def test_a_metric_that_cannot_be_pickled_works_in_one_process(folder):
    assert metrics.get("own_norms:locked").distance([0, 0], [3, 4]) == 7
    with pytest.raises(NearflowError, match="cannot be sent to another process"):
        metrics.check_metric("own_norms:locked")


def test_an_entry_point_names_a_metric(folder, monkeypatch):
    (info := folder / "own_norms-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-norms\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nearflow.metrics]\ntaxi = own_norms:l1\n")
    monkeypatch.syspath_prepend(folder)
    assert metrics.get("taxi").name == "own_norms:l1"


@pytest.mark.parametrize(
    ("path", "message"),
    [("no_such_module:f", "No module named"), ("own_norms:l2", "no attribute 'l2'"), ("own_norms:np", "not a metric")],
)
def test_a_path_that_leads_to_no_metric_is_refused(folder, path, message):
    with pytest.raises(UsageError, match=message):
        metrics.get(path)


def test_a_metric_that_is_in_use_can_be_sent_to_another_process(tmp_path):
    weight = 2.0
    metric = metrics.get(lambda a, b: weight * np.abs(a - b).sum())
    assert metric.distance([0], [1]) == 2
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).distance([0, 0], [3, 4]))"
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(metric), capture_output=True, cwd=tmp_path)
    assert done.stdout.strip() == b"14.0", done.stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, B: np.random.default_rng().random(len(B)), "other distances when asked again"),
        (lambda a, B: np.abs(a - B).sum(axis=1) / B.std(), "depend on the other items"),
        (lambda a, B: np.square(a - B).sum(axis=1), "claims triangle"),
        (lambda a, B: np.abs(a - B).sum(axis=1) + 1, "claims zero_only_for_equals, but the equal rows"),
        (lambda a, B: (a - B).sum(axis=1), "claims non_negative.*claims symmetric"),
    ],
)
def test_check_metric_says_what_is_wrong(function, message):
    with pytest.raises(NearflowError, match=message):
        metrics.check_metric(metrics.vectorized(function, axioms=TRUE_METRIC))


def test_check_metric_notices_that_compiled_code_froze_an_array():
    weights = np.ones(11)
    metric = metrics.get(lambda a, b: np.sum(weights * np.abs(a - b)))
    metrics.check_metric(metric)
    weights *= 2
    with pytest.raises(NearflowError, match=r"when compiled but .* in Python"):
        metrics.check_metric(metric)
