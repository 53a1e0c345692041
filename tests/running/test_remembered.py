import sys
from pathlib import Path

import numpy as np
import pytest

from nearflow.errors import UsageError
from tests.running.collection import observations, replayed, write


def test_a_rerun_need_not_repeat_the_options(collection):
    events = [{"name": f"e{n}", "vector": each["vector"], "time": n} for n, each in enumerate(observations(60))]
    options = {"metric": "minkowski", "p": "inf", "k": 2, "window": 9, "ttl": "7500ms", "id_field": "name"}
    collection.run(write("in.jsonl", events[:30]), output="out.jsonl", **options)
    collection.run(write("in.jsonl", events[30:], "a"), output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(events, **options)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"window": 5}, {"window": 6}, "with --window 5, not --window 6"),
        ({}, {"window": 6}, "with no --window, not --window 6"),
        ({}, {"metric": "cosine"}, "with --metric euclidean, not --metric cosine"),
        ({}, {"dim": 5}, "with --dim 4, not --dim 5"),
        ({"max_delay": 120}, {"max_delay": "90s"}, "with --max-delay 2m, not --max-delay 90s"),
        ({"attrs": "a,b"}, {"attrs": "a"}, "with --attrs a,b, not --attrs a"),
        ({"shards": 3}, {"shards": 4}, "with --shards 3, not --shards 4"),
    ],
)
def test_a_conflict_names_both_values(collection, first, second, message):
    collection.run(write("in.jsonl", observations(3)), **first)
    with pytest.raises(UsageError, match=message):
        collection.run("in.jsonl", **second)


def test_another_spelling_is_no_conflict(collection):
    collection.run(write("in.jsonl", observations(3)), max_delay="2m", attrs="a,b")
    collection.run("in.jsonl", max_delay=120, attrs="b,a", dim=4, metric="euclidean")
    assert collection.status().events == 3


def test_a_kept_option_can_change_and_replaces_its_rival(collection):
    collection.run(write("in.jsonl", observations(3)), k=2, alert_beyond=1)
    collection.run("in.jsonl", alert_quantile=0.9)
    options = collection.status().options
    assert (options["k"], options["alert_quantile"], "alert_beyond" in options) == (2, 0.9, False)


def test_a_kept_option_can_be_turned_off_for_good(collection):
    events = observations(9)
    collection.run(write("in.jsonl", events[:3]), alert_within=999, alert_beyond=0, recall=0.9, k=1, output="a.jsonl")
    collection.run("in.jsonl", alert_within="off", alert_quantile="off", recall="off", output="a.jsonl")
    collection.run(write("in.jsonl", events[3:], "a"), output="b.jsonl")
    assert not collection.status().options.keys() & {"alert_within", "recall"}
    assert replayed(events, alert_beyond=0, k=1).endswith(Path("b.jsonl").read_bytes())


def test_a_new_input_forgets_the_options_of_the_old_one(collection):
    first, second = observations(5), observations(5, 5)
    collection.run(write("a.jsonl", first), op="upsert", output="out.jsonl")
    collection.run(write("b.jsonl", second), new_input=True, output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == replayed(second, reference="a.jsonl")


def test_an_estimated_covariance_is_stored(collection):
    events = observations(20, 100)
    options = {"metric": "mahalanobis", "reference": write("reference.jsonl", observations(50))}
    expected = replayed(events, **options)
    collection.run(write("in.jsonl", events[:10]), output="out.jsonl", **options)
    Path("reference.jsonl").unlink()
    collection.run(write("in.jsonl", events[10:], "a"), output="out.jsonl")
    assert Path("out.jsonl").read_bytes() == expected
    np.save("other.npy", np.eye(4))
    with pytest.raises(UsageError, match="another covariance"):
        collection.run("in.jsonl", covariance="other.npy")


def test_a_stored_custom_metric_is_imported_only_when_named(collection, monkeypatch, tmp_path):
    Path("own_metric.py").write_text(
        "from nearflow import metrics\n@metrics.vectorized\ndef gap(a, b):\n    return abs(a - b).sum(-1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    collection.run(write("in.jsonl", observations(3)), metric="own_metric:gap")
    del sys.modules["own_metric"]
    with pytest.raises(UsageError, match="--metric own_metric:gap"):
        collection.run("in.jsonl")
    assert "own_metric" not in sys.modules
    collection.run(write("in.jsonl", observations(3, 3), "a"), metric="own_metric:gap")
    assert collection.status().items == 6
