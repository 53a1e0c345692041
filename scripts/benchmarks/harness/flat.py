"""Faiss at its best. Import `faiss` from here, before anything else loads it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_info

from scripts.benchmarks.harness.timing import best_seconds

# For the kernel that NumPy's newer OpenBLAS picks, the best one that Faiss's has.
_KERNELS = {
    **dict.fromkeys(["SkylakeX", "Cooperlake", "SapphireRapids"], "SkylakeX"),
    **dict.fromkeys(["Haswell", "Zen"], "Haswell"),
}


def _kernel_of(library: str) -> str | None:
    loaded = (each for each in threadpool_info() if library in os.path.basename(os.path.dirname(each["filepath"])))
    return next((each["architecture"] for each in loaded if "architecture" in each), None)


def _import_faiss() -> Any:
    """Faiss's OpenBLAS takes a CPU newer than itself for one with only SSE, which would flatter every ratio."""
    wanted = _KERNELS.get(_kernel_of("numpy") or "")
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": wanted} if wanted else {}):
        module = import_module("faiss")
    if wanted and _kernel_of("faiss") not in (wanted, None):
        raise RuntimeError(f"Faiss runs on OpenBLAS's {_kernel_of('faiss')} kernel, not {wanted}: it was loaded early")
    return module


faiss = _import_faiss()

Search = Callable[[np.ndarray], Any]


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=faiss.omp_set_num_threads, initargs=(1,))


def _whole(search: Search, threads: int, queries: np.ndarray) -> list[Any]:
    faiss.omp_set_num_threads(threads)
    return [search(queries)]


def _split(search: Search, threads: int, queries: np.ndarray) -> list[Any]:
    return list(_pool(threads).map(search, np.array_split(queries, threads)))


def _with_threshold(threshold: int, search: Search, queries: np.ndarray) -> Any:
    faiss.cvar.distance_compute_blas_threshold = threshold
    return search(queries)


def at_best(search: Search, sample: np.ndarray, threads: int) -> Callable[[np.ndarray], list[Any]]:
    """A flat index's `search`, at whichever setting is fastest on batches like `sample`.

    It tries BLAS and Faiss's own loop, on OpenMP's threads and with the batch split over threads of ours. The
    result gives a list of what `search` gave for each piece of the batch.
    """
    ways = [_whole, _split] if 1 < threads <= len(sample) else [_whole]
    # The loop reads every item again for each query, so on a large batch it only wastes minutes.
    thresholds = {"BLAS": 0, "loop": 2**30} if len(sample) <= 64 else {"BLAS": 0}
    settings = {
        f"{name} {way.__name__}": partial(_with_threshold, threshold, partial(way, search, threads))
        for name, threshold in thresholds.items()
        for way in ways
    }
    seconds = best_seconds({name: partial(run, sample) for name, run in settings.items()}, rounds=2, least=0.05)
    return settings[min(seconds, key=seconds.__getitem__)]


def flat_search(
    items: np.ndarray, sample: np.ndarray, k: int, threads: int, metric: int = faiss.METRIC_L2
) -> Callable[[np.ndarray], list[Any]]:
    """The search of an `IndexFlat` over `items`, at its best for batches like `sample`."""
    index = faiss.IndexFlatL2(items.shape[1]) if metric == faiss.METRIC_L2 else faiss.IndexFlat(items.shape[1], metric)
    index.add(items)
    return at_best(partial(index.search, k=k), sample, threads)
