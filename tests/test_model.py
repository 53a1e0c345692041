import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from nearflow import KNN, UsageError, metrics

RNG = np.random.default_rng(0)
X, Q = RNG.random((1500, 12)), RNG.random((70, 12))


def assert_nearest(model, queries, truth):
    distances, rows = model.kneighbors(queries)
    assert np.array_equal(rows, truth.argsort(kind="stable")[:, : model.k])
    np.testing.assert_allclose(distances, np.sort(truth)[:, : model.k], rtol=1e-10, atol=1e-14)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_estimator_checks():
    check_estimator(KNN())


@pytest.mark.parametrize("name", metrics.BUILT_IN)
def test_every_metric_finds_what_a_sort_of_all_distances_does(name):
    items, queries = (np.rint(2 * rows) if name in ("hamming", "jaccard") else rows for rows in (X, Q))
    model = KNN(8, name, p=3 if name == "minkowski" else None, blocks=2).fit(items)
    assert_nearest(model, queries, model.metric_.pairwise(queries, items))


@pytest.mark.parametrize(("blocks", "workers"), [(1, 1), (1, 3), (4, 2), (400, 1), (10_000, -1)])
def test_blocks_and_workers_change_no_answer_even_at_ties(blocks, workers):
    items, queries = np.rint(2 * X[:700, :4]), np.rint(2 * Q[:, :4])
    assert_nearest(KNN(20, blocks=blocks, workers=workers).fit(items), queries, cdist(queries, items))


def test_sparse_and_dense_input_can_be_mixed():
    items, queries = X * (X > 0.3), Q * (Q > 0.3)
    for fitted, asked in (sparse.csc_array(items), queries), (items, sparse.coo_matrix(queries)):
        assert_nearest(KNN(4, "cosine").fit(fitted), asked, cdist(queries, items, "cosine"))


def test_bits_and_strings_are_vectors():
    model = KNN(4, "jaccard", vectors="bits").fit(np.packbits(X > 0.5, axis=1))
    assert_nearest(model, np.packbits(Q > 0.5, axis=1), cdist(Q > 0.5, X > 0.5, "jaccard"))
    assert KNN(1, "hamming").fit(["GATT", "CATé"], ["g", "c"]).predict(["CAAé"]).tolist() == ["c"]


def test_the_covariance_is_estimated_from_the_data_unless_it_is_given():
    assert_nearest(KNN(4, "mahalanobis").fit(X), Q, cdist(Q, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T))))
    assert_nearest(KNN(4, "mahalanobis", covariance=np.eye(12)).fit(X), Q, cdist(Q, X))


def test_float64_data_is_rounded_only_on_request():
    items = [[1.0], [1 + 1e-12]]
    assert KNN(1).fit(items).kneighbors(items)[1].tolist() == [[0], [1]]
    assert KNN(1, dtype=np.float32).fit(items).kneighbors(items)[1].tolist() == [[0], [0]]


def test_without_queries_each_row_gets_neighbours_other_than_itself():
    distances, rows = KNN(2, blocks=2).fit([[0], [0], [0], [0], [3]]).kneighbors()
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert distances[:, 0].tolist() == [0, 0, 0, 0, 3]


def test_an_answer_has_only_rows_that_exist_and_are_finitely_far():
    model = KNN(5, "kl").fit([[1, 0, 0], [1, 1, 0]], ["narrow", "wide"])
    distances, rows = model.kneighbors([[1, 1, 0]])
    assert (distances.tolist(), rows.tolist()) == ([[0, np.inf]], [[1, -1]])
    assert model.predict_proba([[1, 1, 0]]).tolist() == [[0, 1]]
    with pytest.raises(UsageError, match="query 0 is infinitely far"):
        model.predict([[1, 1, 1]])


def test_it_predicts_as_scikit_learn_does():
    labels = RNG.choice(["a", "b", "c"], len(X))
    ours, theirs = KNN(4).fit(X, labels), KNeighborsClassifier(4).fit(X, labels)
    assert np.array_equal(ours.predict(Q), theirs.predict(Q))
    assert np.array_equal(ours.predict_proba(Q), theirs.predict_proba(Q))


def test_it_works_in_a_pipeline_under_a_grid_search():
    images, digits = load_digits(return_X_y=True)
    grid = {"knn__k": [3, 300], "knn__metric": ["manhattan", "cosine"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), KNN()), grid, cv=3, error_score="raise").fit(images, digits)
    assert search.best_params_["knn__k"] == 3
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_pickled_model_gives_the_same_answers(form):
    model = KNN(3, "manhattan", blocks=3).fit(form(X))
    assert_nearest(pickle.loads(pickle.dumps(model)), form(Q), cdist(Q, X, "cityblock"))


def test_recall_gives_up_only_as_much_as_it_is_told():
    rows = KNN(10, recall=0.9).fit(X).kneighbors(Q, return_distance=False)
    truth = cdist(Q, X).argsort()[:, :10]
    assert np.mean([np.isin(*pair) for pair in zip(truth, rows, strict=True)]) >= 0.9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"k": 0}, "k must be a whole number"),
        ({"blocks": 1.5}, "blocks must be"),
        ({"workers": 0}, "workers must be"),
        ({"recall": 2}, "recall must be"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"device": "cuda"}, "no GPU scan"),
        ({"vectors": "bits", "metric": "hamming"}, "packbits"),
        ({"metric": "minkowski"}, "needs p"),
        ({"metric": "cosine"}, "row 1: a zero vector"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_and_leaves_no_model(params, message):
    model = KNN().fit(X).set_params(**params)
    with pytest.raises(UsageError, match=message):
        model.fit([[1.5, 2], [0, 0]])
    with pytest.raises(NotFittedError):
        model.kneighbors(Q)


def test_predicting_needs_labels():
    with pytest.raises(UsageError, match="without labels"):
        KNN().fit(X, X[:, 0] > 0.5).fit(X).predict(Q)
