import random
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
import pytest
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import TestingSink as Sink
from bytewax.testing import TestingSource as Source
from bytewax.testing import cluster_main, run_main

import nearflow
from tests import model


def flow_over(events, **options):
    flow, found = Dataflow("test"), {"results": [], "alerts": [], "rejected": []}
    out = nearflow.operators.knn("similar", op.input("events", flow, Source(events, batch_size=37)), **options)
    for name, outputs in found.items():
        op.output(name, getattr(out, name), Sink(outputs))
    return flow, found


@pytest.mark.parametrize(("lanes", "workers"), [(2, 2), (3, 1), (2, 3)])
def test_the_three_streams_hold_the_models_outputs_on_any_workers(lanes, workers, eager_workers):
    events, options = model.random_events(random.Random(5), 700), {"max_delay": 6, "window": 25}
    flow, found = flow_over(events, workers=lanes, **options)
    cluster_main(flow, [], 0, worker_count_per_proc=workers)
    expected = model.expected(events, **options)
    for name, types in {"results": ["result"], "alerts": ["alert", "update"], "rejected": ["rejected"]}.items():
        assert model.comparable(found[name]) == [each for each in expected if each["type"] in types] != []


def test_an_event_that_waits_for_company_is_answered_though_none_comes():
    answered = []

    class Asking(StatelessSourcePartition, DynamicSource):
        """Asks again only once it has its answer."""

        asked = 0

        def build(self, *_):
            return self

        def next_batch(self):
            if len(answered) == 5:
                raise StopIteration
            before, self.asked = self.asked, len(answered) + 1
            return [[self.asked]] if self.asked > before else []

    flow = Dataflow("asking")
    op.output("out", nearflow.operators.knn("knn", op.input("in", flow, Asking()), k=1).results, Sink(answered))
    run_main(flow)
    assert [[each.id for each in result.neighbors] for result in answered] == [[], ["#0"], ["#1"], ["#2"], ["#3"]]


def test_a_flow_executed_twice_starts_from_an_empty_set_each_time():
    flow, found = flow_over([[1], [2], [4]], workers=2)
    run_main(flow)
    run_main(flow)
    assert found["results"][:3] == found["results"][3:] and len(found["results"][2].neighbors) == 2


def test_resuming_from_bytewaxs_recovery_store_is_refused_rather_than_answered_from_an_empty_set(tmp_path):
    init_db_dir(tmp_path, 1)
    flow, _ = flow_over([[1], Source.EOF(), [2]])
    recovering = {"recovery_config": RecoveryConfig(tmp_path), "epoch_interval": timedelta(0)}
    run_main(flow, **recovering)
    with pytest.raises(Exception) as raised:
        run_main(flow, **recovering)
    assert "nearflow run" in str(raised.getrepr())


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("neighbors", "d1796: d1705 at 20.6, d1781 at 23.2, d1015 at 27.7"),
        ("alerts", "d1648 is a near copy of d1585, at 5.3"),
        ("replay", "d1016: d956 by euclidean, d979 by cosine"),
        ("recommendations", "like Metropolis: Spies {'director': 'Lang'}, The Lodger {'director': 'Hitchcock'}"),
    ],
)
def test_each_bundled_flow_runs(name, line):
    command = [sys.executable, "-m", "bytewax.run", f"flows.{name}"]
    assert line in subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()
