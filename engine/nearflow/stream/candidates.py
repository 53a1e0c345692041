"""What one worker holds for a top-k watch: every item of its own that is nearer than a bound.

While k of those outlive a batch, they include the worker's k nearest at each of its instants, so nothing has to be
searched. The merge is told of each candidate as it comes and goes, and works out the list.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping

from nearflow.stream.batches import Move


class Shortlist:
    __slots__ = ("bound", "k", "near", "roomy", "watch")

    def __init__(self, watch: int, k: int) -> None:
        self.watch, self.k = watch, k
        self.roomy = 3 * k + 8  # Enough that a sliding window seldom wears it down to k.
        self.near: list[tuple[float, int]] = []  # Distance and born, in order, of those that outlive the batch.
        # A later write at the very distance of the last candidate ranks after the items left out, so it stays out too.
        self.bound = math.inf

    @property
    def radius(self) -> float:
        return self.bound if self.bound == math.inf else math.nextafter(self.bound, -math.inf)


class Candidates:
    """The shortlists of all top-k watches, and the moves that they make in a batch."""

    def __init__(self) -> None:
        self._holders: defaultdict[int, dict[Shortlist, float]] = defaultdict(dict)  # By born.
        self._deaths: Mapping[int, int] = {}
        self.moves: list[Move] = []

    def begin(self, deaths: Mapping[int, int]) -> list[Shortlist]:
        """Start a batch in which these items die. Returns the shortlists that this leaves too short."""
        self._deaths, self.moves = deaths, []
        short: dict[Shortlist, None] = {}
        for born in self._holders.keys() & deaths.keys():
            for each, distance in self._holders.pop(born).items():
                del each.near[bisect_left(each.near, (distance, born))]
                self.moves.append(Move(deaths[born], each.watch, distance, born, None))
                if len(each.near) < each.k and each.bound < math.inf:
                    short[each] = None
        return list(short)

    def refill(self, each: Shortlist, found: list[tuple[float, int, str]], complete: bool, at: int) -> bool:
        """Take the nearest items at an instant. False if too few outlive the batch, and more must be found."""
        if not complete and sum(born not in self._deaths for _, born, _ in found) < each.k:
            return False
        for distance, born, id in found:
            if each not in self._holders.get(born, ()):
                self._admit(each, distance, born, id, at)
        each.bound = math.inf if complete else found[-1][0]
        return True

    def offer(self, each: Shortlist, distance: float, born: int, id: str) -> bool:
        """Show it a write. True if its bound has moved."""
        if distance >= each.bound:
            return False
        self._admit(each, distance, born, id, born)
        if len(each.near) < 2 * each.roomy:
            return False
        for far, other in each.near[each.roomy :]:
            self._release(each, other)
            self.moves.append(Move(born, each.watch, far, other, None))
        del each.near[each.roomy :]
        each.bound = each.near[-1][0]
        return True

    def _admit(self, each: Shortlist, distance: float, born: int, id: str, at: int) -> None:
        self.moves.append(Move(at, each.watch, distance, born, id))
        if born in self._deaths:
            self.moves.append(Move(self._deaths[born], each.watch, distance, born, None))
        else:
            insort(each.near, (distance, born))
            self._holders[born][each] = distance

    def forget(self, each: Shortlist) -> None:
        for _, born in each.near:
            self._release(each, born)

    def _release(self, each: Shortlist, born: int) -> None:
        del self._holders[born][each]
        if not self._holders[born]:
            del self._holders[born]
