"""Standing queries and novelty, through a durable `nearflow run`."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from river import anomaly, neighbors, preprocessing
from sklearn.metrics import roc_auc_score

from nearflow.outputs import Alert, Output, Result, Update
from scripts.benchmarks.harness import data, exact, processes
from scripts.benchmarks.harness.figure import Figure
from scripts.benchmarks.harness.flat import at_best, faiss
from scripts.benchmarks.harness.timing import CORES, best_seconds
from scripts.benchmarks.sliding.job import Event, Job, K, check_neighbors, row_of, write_lines
from scripts.benchmarks.sliding.measure import durable

_CHECKED = 64
# HalfSpaceTrees's own default, as K is LocalOutlierFactor's.
_NOVELTY_WINDOW = 250
_RIVER_SECONDS = 10


def _watches(vectors: np.ndarray, **rule: float) -> Iterator[Event]:
    return ({"op": "watch", "id": row, "vector": vector.tolist(), **rule} for row, vector in enumerate(vectors))


def _check_alerts(outputs: Sequence[Output], first_seq: int, within: np.ndarray) -> None:
    """`within` says, for each of the first events, which watches hold it."""
    alerts = [each for each in outputs if isinstance(each, Alert) and each.seq < first_seq + len(within)]
    if [[each.seq - first_seq, row_of(each.watch)] for each in alerts] != np.argwhere(within).tolist():
        raise AssertionError("the watches' alerts are not exact")


def bench_radius_watches() -> Iterator[Figure]:
    _, drawn = data.held_out(data.load("sift"), 200_000)
    watches, events = np.split(drawn, 2)
    truth = exact.brute_force(events[: 4 * _CHECKED], watches)
    # About one alert an event. Squared distances are whole numbers here, so none lies on the edge.
    squared = round(np.quantile(truth, 1 / len(watches)) ** 2) + 0.5
    with processes.scratch() as folder:
        reference = write_lines(folder / "watches.jsonl", _watches(watches, radius=squared**0.5))
        np.save(folder / "events.npy", events)
        run = durable(folder / "events.npy", "--reference", reference, "--op", "upsert", "--window", 10_000)
    _check_alerts(run.outputs, len(watches), truth <= squared**0.5)
    index = faiss.IndexFlatL2(watches.shape[1])
    index.add(watches)
    batch = events[:4096]
    search = at_best(lambda queries: index.range_search(queries, squared), batch, CORES)
    peer = len(batch) / best_seconds({"faiss": partial(search, batch)})["faiss"]
    what = f"{len(watches):,} radius watches on sift, {len(run.outputs) / len(events):.1f} alerts a write"
    yield Figure(what, run.rate, "events/s", peer, "Faiss range_search, no I/O", at_least=2)


def bench_top_watches() -> Iterator[Figure]:
    window = 200_000
    vectors, watches = data.held_out(data.load("sift", window + 61_000), 1000)
    job = Job(vectors, window, window)
    with processes.scratch() as folder:
        without = durable(*job.as_lines(folder), "--window", window)
        run = durable(*job.as_lines(folder, watches=_watches(watches, k=K)), "--window", window)
    job.check(run.outputs)
    latest = {row_of(each.watch): each for each in run.outputs if isinstance(each, Update)}
    for row in range(_CHECKED):
        check_neighbors(watches[row], vectors, slice(len(vectors) - window, len(vectors)), latest[row].neighbors)
    what = f"{len(watches):,} top-{K} watches on sift, window {window:,}"
    yield Figure(what, run.rate, "events/s", without.rate, "no watches", at_least=0.7)


def _river_scores(model: Any, vectors: np.ndarray) -> tuple[list[float], float]:
    """The scores of as many events as the model gets through in its time, and its rate once its window is full."""
    scores, moments = [], []
    for event in [dict(enumerate(vector)) for vector in vectors.tolist()]:
        scores.append(model.score_one(event))
        model.learn_one(event)
        moments.append(time.perf_counter())
        if moments[-1] - moments[0] > _RIVER_SECONDS:
            break
    return scores, (len(moments) - 1 - _NOVELTY_WINDOW) / (moments[-1] - moments[_NOVELTY_WINDOW])


def bench_novelty() -> Iterator[Figure]:
    vectors, labels = data.load("shuttle"), data.load("shuttle_labels")
    # Once through is over too soon to time.
    job = Job(np.tile(vectors, (4, 1)), _NOVELTY_WINDOW, loaded=0)
    with processes.scratch() as folder:
        events, *_ = job.as_npy(folder)
        run = durable(events, "-k", K, "--window", job.window, "--alert-quantile", 0.99)
    job.check(run.outputs)
    ours = [each.neighbors[-1].distance if each.neighbors else 0 for each in run.outputs if isinstance(each, Result)]
    models = {
        "HalfSpaceTrees": preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(window_size=job.window, seed=0),
        "LocalOutlierFactor": anomaly.LocalOutlierFactor(K, neighbors.LazySearch(window_size=job.window)),
    }
    for name, model in models.items():
        theirs, rate = _river_scores(model, vectors)
        what = f"Novelty on Shuttle, window {job.window}"
        yield Figure(what, run.rate, "events/s", rate, f"River {name}", at_least=10)
        scored = slice(job.window, len(theirs))
        areas = [roc_auc_score(labels[scored], scores[scored]) for scores in (ours, theirs)]
        yield Figure(f"{what}, first {len(theirs):,} events", areas[0], "ROC AUC", areas[1], f"River {name}")
