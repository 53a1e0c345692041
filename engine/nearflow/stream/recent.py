"""The last so many numbers, and the one at any rank among them."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable

_MARGIN = 500  # Ranks on either side of the one last asked for.


class Recent:
    """Only a band of values around the rank that is asked for is kept in order, so most numbers cost a comparison."""

    __slots__ = ("_band", "_below", "_high", "_low", "_widest", "values")

    def __init__(self, values: Iterable[float], most: int) -> None:
        self.values = deque(values, most)
        self._centre_on(1)

    def add(self, value: float) -> None:
        if len(self.values) == self.values.maxlen:
            if (oldest := self.values[0]) < self._low:
                self._below -= 1
            elif oldest <= self._high:
                del self._band[bisect_left(self._band, oldest)]
        self.values.append(value)
        if value < self._low:
            self._below += 1
        elif value <= self._high:
            insort(self._band, value)

    def ranked(self, rank: int) -> float:
        """Rank 1 is the least."""
        if not 0 < rank - self._below <= len(self._band) <= self._widest:
            self._centre_on(rank)
        return self._band[rank - self._below - 1]

    def _centre_on(self, rank: int) -> None:
        ordered = sorted(self.values)
        self._low: float = ordered[rank - _MARGIN] if rank > _MARGIN else -math.inf
        self._high: float = ordered[rank + _MARGIN] if rank + _MARGIN < len(ordered) else math.inf
        self._below: int = bisect_left(ordered, self._low)
        self._band: list[float] = ordered[self._below : bisect_right(ordered, self._high)]
        self._widest: int = len(self._band) + 2 * _MARGIN
