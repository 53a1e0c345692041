"""Run the dataflow between a source and whatever takes its answers."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.testing import cluster_main
from threadpoolctl import threadpool_limits

from nearflow.answers import Answered
from nearflow.chunks import Source
from nearflow.dataflow import cluster
from nearflow.dataflow.cluster import Lifelines, Plan
from nearflow.dataflow.ends import Delivery, Inlet, Outlet, Pump
from nearflow.dataflow.lanes import lanes
from nearflow.dataflow.pace import Pace
from nearflow.dataflow.stages import answer
from nearflow.options import Options

T = TypeVar("T")

# `timeout` and some launchers deliver one signal twice: to the process, and to its group.
_ONE_SIGNAL_SECONDS = 0.25


def execute(
    options: Options,
    source: Source,
    deliver: Callable[[list[Answered]], None],
    *,
    durable: bool,
    stop: threading.Event,
) -> None:
    """Run until the source ends, `stop` is set, or something fails; all that was answered is delivered first.

    `deliver` is called in order, never twice at once, with every answer that is ready. `options.metric` must be a
    `Metric`.
    """
    with cluster.leading(options, durable, stop) as (plan, lifelines):
        delivery = Delivery(deliver)
        try:
            _run(plan, lifelines, Pump(source, delivery, Pace(options), stop))
        except BaseException as error:
            delivery.fail(error)
        delivery.close()
    if delivery.error:
        raise delivery.error


def join(leader: str, port: int) -> None:
    """Be one of a leader's other processes, until its flow ends."""
    with cluster.joining(leader, port) as (plan, lifelines):
        _run(plan, lifelines, None)


def _run(plan: Plan, lifelines: Lifelines, pump: Pump | None) -> None:
    flow = Dataflow("nearflow")
    keys = lanes(plan.workers * max(1, len(plan.addresses)))
    chunks = op.input("source", flow, Inlet(pump, lifelines.vouch))
    outcomes = answer(chunks, plan.options, keys, durable=plan.durable, bounded=True)
    op.output("commit", outcomes, Outlet(pump))
    with threadpool_limits(1, "blas"):  # The workers already fill the cores.
        running = in_thread(lambda: cluster_main(flow, plan.addresses, plan.rank, worker_count_per_proc=plan.workers))
        while not running.done():
            if lost := lifelines.lost():
                raise lost
            with suppress(TimeoutError):
                running.exception(0.2)
    if error := running.exception():
        raise lifelines.lost(wait=2) or error
    lifelines.say_done()


def in_thread(job: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not keep the process alive: Bytewax may never return."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="nearflow-flow", daemon=True).start()
    return future


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that Ctrl-C or SIGTERM sets. A second signal ends the process at once, which loses nothing committed."""
    stop, first = threading.Event(), math.inf

    def handle(number: int, _: Any) -> None:
        nonlocal first
        first = min(first, time.monotonic())
        if time.monotonic() - first > _ONE_SIGNAL_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
