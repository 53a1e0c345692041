"""What differs between two series of outputs."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from nearflow.formats.saved import Saved

_SHOWN = 10
_sorted = msgspec.json.Encoder(order="sorted").encode


@dataclass(frozen=True, slots=True)
class Difference:
    lines: tuple[int | None, int | None]  # Where the output is in A and in B.
    output: dict[str, Any]
    what: str


@dataclass
class Comparison:
    tolerance: float
    pairs: int = 0
    changed: int = 0
    alone: list[int] = field(default_factory=lambda: [0, 0])  # Only in A, only in B.
    neighbors: int = 0  # In A's lists that B has too.
    kept: int = 0  # Of those, how many are in B's list.
    first: list[Difference] = field(default_factory=list)  # The earliest few.

    def run(self, a: Iterator[Saved], b: Iterator[Saved]) -> None:
        """Outputs are paired by what they answer, so one that is missing does not put the rest out of step."""
        sides, heads = (a, b), [next(a, None), next(b, None)]
        waiting: list[defaultdict[Any, deque[Saved]]] = [defaultdict(deque), defaultdict(deque)]
        last = (0, 0)
        while any(heads):
            # Reading the side that is behind keeps few outputs waiting for their pair.
            side = min((0, 1), key=lambda at: ((head := heads[at]) is None, head and head[1].get("seq", 0), at))
            saved, heads[side] = heads[side], next(sides[side], None)
            assert saved is not None
            identity = tuple(saved[1].get(name) for name in ("seq", "type", "rule", "watch", "key"))
            if identity not in waiting[1 - side]:
                waiting[side][identity].append(saved)
                continue
            other = waiting[1 - side][identity].popleft()
            if not waiting[1 - side][identity]:
                del waiting[1 - side][identity]
            last = self._pair(*((other, saved) if side else (saved, other)), last)
        for side, unpaired in enumerate(waiting):
            for line, output in (saved for queue in unpaired.values() for saved in queue):
                self.alone[side] += 1
                self._note(Difference((None, line) if side else (line, None), output, f"only in {'AB'[side]}"))

    def _pair(self, a: Saved, b: Saved, last: tuple[int, int]) -> tuple[int, int]:
        self.pairs += 1
        ours, theirs = ({each.get("id") for each in side[1].get("neighbors", ())} for side in (a, b))
        self.neighbors += len(ours)
        self.kept += len(ours & theirs)
        what = self._fields(a[1], b[1])
        if not what and (a[0] > last[0]) != (b[0] > last[1]):
            what = "comes in another order"
        if what:
            self.changed += 1
            self._note(Difference((a[0], b[0]), a[1], what))
        return a[0], b[0]

    def _note(self, difference: Difference) -> None:
        self.first.append(difference)
        self.first.sort(key=lambda each: each.output.get("seq", 0))
        del self.first[_SHOWN:]

    def _fields(self, a: dict[str, Any], b: dict[str, Any]) -> str | None:
        for name in a | b:
            if name == "neighbors":
                what = self._neighbors(a.get(name, []), b.get(name, []))
            elif name == "distance" and self._near(a, b):
                what = None
            else:
                shown = [_shown(side, name) for side in (a, b)]
                what = None if shown[0] == shown[1] else f"{name} is {shown[0][:200]} in A, {shown[1][:200]} in B"
            if what:
                return what
        return None

    def _neighbors(self, a: list[dict[str, Any]], b: list[dict[str, Any]]) -> str | None:
        by_id = {each.get("id"): each for each in b}
        for rank, (ours, theirs) in enumerate(zip(a, b, strict=False), 1):
            # Neighbours that the tolerance cannot tell apart may swap places.
            same = by_id.get(ours.get("id"), theirs) if self.tolerance else theirs
            if ours.get("id") != same.get("id") or not (self._near(ours, theirs) and self._near(ours, same)):
                shown = [f"{_shown(each, 'id')} at {_shown(each, 'distance')}" for each in (ours, theirs)]
                return f"neighbour {rank} is {shown[0]} in A, {shown[1]} in B"
            if what := self._fields(ours, same):
                return f"neighbour {rank}: {what}"
        return None if len(a) == len(b) else f"{len(a):,} neighbours in A, {len(b):,} in B"

    def _near(self, a: dict[str, Any], b: dict[str, Any]) -> bool:
        return math.isclose(a.get("distance", math.nan), b.get("distance", math.nan), rel_tol=0, abs_tol=self.tolerance)


def _shown(fields: dict[str, Any], name: str) -> str:
    return _sorted(fields[name]).decode() if name in fields else "missing"
