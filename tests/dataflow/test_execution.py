import threading
import time

import bytewax.operators as op
import pytest
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink as Sink
from bytewax.testing import TestingSource as Source
from bytewax.testing import cluster_main

from nearflow.chunks import Chunk, Part
from nearflow.dataflow import execute
from nearflow.dataflow.lanes import lanes
from nearflow.options import Options
from nearflow.prepared import with_metric


@pytest.mark.parametrize("workers", [2, 5])
def test_bytewax_puts_each_lane_on_its_own_worker(workers):
    flow, seen = Dataflow("lanes"), {}
    keyed = op.input("keys", flow, Source([(lane, None) for lane in lanes(workers)]))
    placed = op.stateful_map("place", keyed, lambda state, value: (state, value))
    op.inspect_debug("see", placed, lambda step, item, epoch, worker: seen.update({worker: item[0]}))
    op.output("out", placed, Sink([]))
    cluster_main(flow, [], 0, worker_count_per_proc=workers)
    assert seen == dict(enumerate(lanes(workers)))


class Endless:
    def __init__(self, fails_at=None):
        self.reads, self._fails_at = 0, fails_at

    def read(self, limit, wait):
        if self.reads == self._fails_at:
            raise OSError("the source broke")
        self.reads += 1
        return Chunk([Part([{"vector": [self.reads]}])])

    def close(self):
        pass


def run(source, deliver, stop=None):
    execute(with_metric(Options.of(workers=2)), source, deliver, durable=False, stop=stop or threading.Event())


def test_a_slow_sink_holds_the_source_back_and_a_stop_delivers_all_that_was_read():
    source, stop, delivered, ahead = Endless(), threading.Event(), [], []

    def deliver(group):
        time.sleep(0.02)
        ahead.append(source.reads - len(delivered))
        delivered.extend(output.seq for answered in group for output in answered.outputs)
        if len(delivered) > 40:
            stop.set()

    run(source, deliver, stop)
    assert max(ahead) <= 5 and delivered == list(range(source.reads))


def test_a_release_too_large_for_one_commit_is_finished_in_several(monkeypatch):
    monkeypatch.setattr("nearflow.stream.sequencer._ANSWER_BYTES", 2000)
    source, delivered = Endless(), []
    source.read = lambda limit, wait: Chunk([Part([{"vector": [n], "time": -n} for n in range(90)])], end=True)
    options = with_metric(Options.of(max_delay="1h"))
    execute(options, source, delivered.extend, durable=True, stop=threading.Event())
    assert max(len(answered.outputs) for answered in delivered) < 10
    assert [output.seq for answered in delivered for output in answered.outputs] == list(range(89, -1, -1))


def test_a_sources_error_comes_out_after_the_answers_before_it():
    delivered = []
    with pytest.raises(OSError, match="the source broke"):
        run(Endless(fails_at=7), delivered.extend)
    assert len(delivered) == 7


def test_a_sinks_error_ends_the_flow():
    with pytest.raises(ZeroDivisionError):
        run(Endless(), lambda group: 1 / 0)
