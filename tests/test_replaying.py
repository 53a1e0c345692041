import random
import sqlite3
from itertools import count, islice

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import nearflow
from tests import model


@pytest.mark.parametrize("seed", range(4))
def test_the_real_dataflow_gives_the_models_outputs(seed, eager_workers):
    rng = random.Random(seed)
    options, events = model.random_options(rng), model.random_events(rng, 1000)
    outputs = nearflow.replay(events, workers=1 + seed, batch_size=23, **options)
    assert model.comparable(outputs) == model.expected(events, **options)


def test_answers_too_large_for_one_chunk_all_come_out_in_order(monkeypatch):
    monkeypatch.setattr("nearflow.stream.sequencer._ANSWER_BYTES", 5000)
    rng = random.Random(0)
    options, events = model.random_options(rng), model.random_events(rng, 600)
    assert model.comparable(nearflow.replay(events, batch_size=100, **options)) == model.expected(events, **options)


def test_a_matrix_is_searched_against_a_reference_whose_covariance_is_estimated():
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(3000, 4)) * [1, 5, 20, 0.1], rng.normal(size=(30, 4))
    results = nearflow.replay(queries, reference=iter(items), op="query", metric="mahalanobis", dtype="float64", k=1)
    truth = cdist(queries, items, "mahalanobis", VI=np.linalg.inv(np.cov(items.T)))
    nearest = [result.neighbors[0] for result in results]
    assert [each.id for each in nearest] == [f"#{row}" for row in truth.argmin(axis=1)]
    assert [each.distance for each in nearest] == pytest.approx(truth.min(axis=1))


def test_workers_that_are_taken_on_as_the_set_grows_change_no_answer(monkeypatch):
    monkeypatch.setattr("nearflow.dataflow.cluster.cores", lambda: 3)
    monkeypatch.setattr("nearflow.stream.route._ITEMS_A_WORKER", 2000)
    events = [{"vector": [n * 7919 % 1000]} if n % 50 else {"op": "query", "like": ["#1"]} for n in range(5000)]
    events[3:5] = [{"op": "watch", "id": n, "vector": [7], rule: 3} for n, rule in enumerate(["k", "radius"])]
    assert list(nearflow.replay(events, batch_size=400)) == list(nearflow.replay(events, workers=1))


@pytest.mark.parametrize("window", [60, 1500])
@pytest.mark.parametrize(
    ("kind", "metric"), [("dense", "cosine"), ("dense", "manhattan"), ("sparse", "cosine"), ("bits", "tanimoto")]
)
def test_threads_that_share_a_batch_change_no_answer(monkeypatch, kind, metric, window):
    monkeypatch.setattr("nearflow.dataflow.cluster.cores", lambda: 4)
    rng = random.Random(0)
    vectors = {
        "dense": lambda: [rng.random() for _ in range(20)],
        "sparse": lambda: {str(rng.randrange(200)): rng.random() for _ in range(6)},
        "bits": lambda: rng.randbytes(16).hex(),
    }[kind]
    events = [{"op": "watch", "id": n, "vector": vectors(), "radius": 0.1} for n in range(600)]
    searches = [{}, {}, {"where": {"n": {"$gt": 2}}}, {"group_by": "n"}, {"exclude": ["#700"]}]
    events += [{"vector": vectors(), "n": rng.randrange(9), **rng.choice(searches)} for _ in range(5000)]
    options = {"vectors": kind, "metric": metric, "window": window}
    assert list(nearflow.replay(events, **options)) == list(nearflow.replay(events, workers=1, **options))


def test_an_endless_iterator_can_be_left_and_may_reuse_its_buffer():
    def events():
        event = {"vector": np.zeros(1)}
        for number in count():
            event["vector"][0] = number**2
            yield event

    outputs = nearflow.replay(events(), k=1, window=5)
    assert [each.neighbors[0].distance for each in islice(outputs, 1, 4)] == [1, 3, 5]
    outputs.close()


def test_an_iterator_may_reuse_a_nested_dict():
    vector = {}
    events = (vector.update(x=number) or {"vector": vector} for number in (1, 4))
    assert list(nearflow.replay(events, vectors="sparse"))[1].neighbors[0].distance == 3


def test_the_iterator_runs_on_the_callers_thread():
    rows = sqlite3.connect(":memory:").execute("select 1, 2 union select 4, 6")
    assert list(nearflow.replay(rows))[1].neighbors[0].distance == 5


def test_strict_yields_the_first_rejection_and_then_raises():
    outputs = nearflow.replay([[1], [1, 2], [3]], strict=True)
    assert [next(outputs).type, next(outputs).type] == ["result", "rejected"]
    with pytest.raises(nearflow.NearflowError, match="event 1: vector has 2 values"):
        next(outputs)


def test_a_metric_that_fails_on_a_worker_raises_in_the_caller():
    def broken(query, items):
        return np.full(len(items), np.nan)

    with pytest.raises(nearflow.NearflowError, match="NaN"):
        list(nearflow.replay(np.eye(9), metric=nearflow.metrics.vectorized(broken), workers=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"windw": 3}, "did you mean 'window'"), ({"k": 0}, "--k must be"), ({"redis": "redis://x"}, "keeps nothing")],
)
def test_a_wrong_option_raises_at_the_call(options, message):
    with pytest.raises(nearflow.UsageError, match=message):
        nearflow.replay([], **options)


def test_a_python_value_with_no_json_form_rejects_only_its_event():
    odd = [{"n": np.complex64(1)}, {"group_by": "\ud800"}, {"n": np.longdouble(1)}, {"include": ["n"]}]
    outputs = list(nearflow.replay({"vector": [1], **fields} for fields in odd))
    assert [output.type for output in outputs] == ["rejected", "rejected", "result", "result"]
    assert outputs[3].neighbors[0].attrs == {"n": 1.0}
