"""Steers the effort of an approximate search by auditing a sample of its answers.

An audited query is also answered exactly. The logarithm of the effort moves in proportion to how far the share of
missed neighbours is from the share allowed, so in the long run the two are equal, however the data drifts. The sample
comes from a seeded generator: the same batches give the same answers.
"""

import math
import threading

import numpy as np

from nearflow.index.queries import Found
from nearflow.vectors import Array

_SHARES = 1 / 64, 1 / 6  # The least and the most of the queries that are audited.
_PER_TURNOVER = 1000  # Audits in as many queries as there are rows, which is how fast a window can change.
_MARGIN = 0.7  # Of the misses that the target allows, so that chance and drift leave the recall above it.
_GAIN, _EARLY_GAIN = 0.005, 0.025  # For each audit.
_MOST_GAIN, _MOST_STEP = 0.2, 0.5  # For a batch, so that the effort does not swing.
_EFFORTS = math.log(0.02), math.log(1000)
_REMEMBERED = 2000  # Audits, in the measured recall.


class Audit:
    def __init__(self, target: float) -> None:
        self._allowed = _MARGIN * (1 - target)
        # The effort starts where next to nothing is missed, and comes down quickly until misses begin.
        self._level, self._early = math.log(30), True
        self._audits, self._recall = 0, 1.0
        self._random, self._lock = np.random.default_rng(0), threading.Lock()

    @property
    def effort(self) -> float:
        return math.exp(self._level)

    @property
    def measured(self) -> float:
        """The mean recall of recent audits."""
        return self._recall

    @property
    def descending(self) -> bool:
        """Whether the effort is on its first way down, when short batches give it the steps that it needs."""
        return self._early and self._audits > 0

    def choose(self, count: int, size: int) -> Array:
        """Which queries of a batch to audit, on a set of `size` rows."""
        least, most = _SHARES
        with self._lock:
            share = most if self._early else min(max(_PER_TURNOVER / (size + 1), least), most)
            return np.flatnonzero(self._random.random(count) < share)

    def record(self, given: Found, exact: Found, chosen: Array) -> None:
        """Compare the chosen answers of a batch with their exact ones."""
        pairs = ([found.distances[found.offsets[q] : found.offsets[q + 1]] for found in (given, exact)] for q in chosen)
        recalls = [_recall(*pair) for pair in pairs if len(pair[1])]
        if not recalls:
            return
        mean, count = sum(recalls) / len(recalls), len(recalls)
        with self._lock:
            self._audits += count
            self._recall += (mean - self._recall) * min(count / min(self._audits, _REMEMBERED), 1)
            excess = (1 - mean) / self._allowed - 1
            self._early &= excess < -0.6 and self._level > _EFFORTS[0]
            gain = min(count * _EARLY_GAIN, _MOST_STEP) if self._early else min(count * _GAIN, _MOST_GAIN)
            self._level = min(max(self._level + min(gain * excess, _MOST_STEP), _EFFORTS[0]), _EFFORTS[1])


def _recall(given: Array, exact: Array) -> float:
    """A row that ties with the last true neighbour is as good as it."""
    return np.count_nonzero(given <= exact[-1]) / len(exact)
