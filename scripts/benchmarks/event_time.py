"""What event time and keys cost beside a plain count window, and what the plumbing costs beside plain Bytewax."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from scripts.benchmarks.harness import data, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.sliding import plain_flow
from scripts.benchmarks.sliding.job import Job, K
from scripts.benchmarks.sliding.measure import OUTPUT, durable, watched

_WINDOW, _EVENTS = 100_000, 60_000
_EPOCH = 1_700_000_000
_DISORDER = 1000


def _rate(*options: object, keys: int | None = None, order: Iterable[int] | None = None) -> float:
    """Every variant reads JSON Lines, one second an event, and keeps the same number of items."""

    def fields(row: int) -> dict[str, int]:
        return {"time": _EPOCH + row} | ({"key": row % keys} if keys else {})

    job = Job(data.load("sift", _WINDOW + _EVENTS), _WINDOW, _WINDOW)
    with processes.scratch() as folder:
        run = durable(*job.as_lines(folder, fields, order=order), *options)
    job.check(run.outputs, keys or 1)
    return run.rate


@cache
def _plain_rate() -> float:
    return _rate("--window", _WINDOW)


def _beside_plain(variant: str, rate: float) -> Figure:
    what = f"`run` on sift as JSON Lines, {_WINDOW:,} items, {variant}"
    return Figure(what, rate, "events/s", _plain_rate(), "plain window", at_least=0.8)


def bench_ttl() -> Iterator[Figure]:
    yield _beside_plain("`--ttl`", _rate("--ttl", _WINDOW + 1))


def bench_max_delay() -> Iterator[Figure]:
    blocks = np.arange(_WINDOW, _WINDOW + _EVENTS).reshape(-1, _DISORDER)
    order = np.random.default_rng(0).permuted(blocks, axis=1).ravel().tolist()
    rate = _rate("--window", _WINDOW, "--max-delay", _DISORDER, order=order)
    yield _beside_plain(f"`--max-delay`, shuffled in {_DISORDER:,}s", rate)


def bench_keys() -> Iterator[Figure]:
    for keys, variant in [(1, "one key"), (1000, "1,000 keys"), (100_000, "100,000 keys")]:
        yield _beside_plain(variant, _rate("--window", _WINDOW // keys, keys=keys))


def bench_tiny_window() -> Iterator[Figure]:
    job = Job(data.load("sift", 150_000), window=32, loaded=0)
    with processes.scratch() as folder:
        events, *_ = job.as_lines(folder)
        ours = durable(events, "-k", K, "--window", job.window)
        # FileSink does not make its file.
        (folder / OUTPUT).touch()
        flow = f"{plain_flow.__file__}:flow({str(events)!r}, {OUTPUT!r}, {job.window}, {K})"
        plain = watched(sys.executable, "-m", "bytewax.run", flow, folder=folder)
    job.check(ours.outputs)
    job.check(plain.outputs)
    what = f"`run` on sift as JSON Lines, window {job.window}"
    yield Figure(what, ours.rate, "events/s", plain.rate, "Bytewax, event by event, no recovery", at_least=2)
