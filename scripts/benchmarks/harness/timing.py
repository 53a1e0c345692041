"""Timing that is fair on a noisy machine: the sides take turns, and each keeps its best round."""

import math
import time
from collections.abc import Callable, Mapping

from nearflow.options import cores

CORES = cores()


def best_seconds(
    sides: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 3,
    least: float = 0.2,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Seconds a call, for each side. A round repeats the call for at least `least` seconds.

    The best round counts, so one that compiles or fills a cache does not.
    """
    best = dict.fromkeys(sides, math.inf)
    for _ in range(rounds):
        for name, call in sides.items():
            calls, spent, began = 0, 0.0, clock()
            while not calls or spent < least:
                call()
                calls += 1
                spent = clock() - began
            best[name] = min(best[name], spent / calls)
    return best
