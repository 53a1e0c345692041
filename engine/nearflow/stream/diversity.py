"""`diversity`: maximal marginal relevance."""

import math
from collections.abc import Callable

import numpy as np
from numba import njit

from nearflow.vectors import Array


def diverse(distances: list[float], apart_from: Callable[[int], Array], k: int, weight: float) -> list[int]:
    """Which k of a pool to take, in order. `apart_from(j)` is the distance from each of the pool to number j."""
    taken, least, left = [0], np.full(len(distances), np.inf), np.arange(len(distances)) > 0
    costs = (1 - weight) * np.array(distances)
    while len(taken) < min(k, len(distances)):
        taken.append(_take_next(apart_from(taken[-1]), least, left, costs, weight))
    return taken


@njit(cache=True, nogil=True)
def _take_next(apart: Array, least: Array, left: Array, costs: Array, weight: float) -> int:
    best, most = -1, -math.inf
    for i in range(len(left)):
        least[i] = min(least[i], apart[i])
        score = (weight * least[i] if weight else 0.0) - costs[i]  # An infinite distance times 0 counts as 0.
        if left[i] and (best < 0 or score > most):
            best, most = i, score
    left[best] = False
    return best
