"""Events wait here for the watermark to reach their time, under `--max-delay`, or for an answer to have room."""

from heapq import heappop, heappush

from msgspec import Struct

from nearflow.stream.events import NO_TIME, TICK, Event


class Marks(Struct, omit_defaults=True):
    watermark: int = NO_TIME
    latest: int = NO_TIME  # The greatest time seen.
    partitions: dict[str, int] = {}  # Each one's own watermark.


class Waiting:
    def __init__(self, delay: int, marks: Marks) -> None:
        self._delay, self.marks = delay, marks
        self._heap: list[tuple[int, int, Event]] = []
        self._active: frozenset[str] = frozenset()
        self._partition = ""
        self._held = -NO_TIME  # The least watermark of the other active partitions.

    def __len__(self) -> int:
        return len(self._heap)

    def set_active(self, active: frozenset[str]) -> None:
        """With every partition idle, none holds back another."""
        self._active, marks = active, self.marks
        furthest = max(marks.partitions.values(), default=NO_TIME)
        least = min((marks.partitions.get(name, NO_TIME) for name in active), default=furthest)
        marks.watermark = max(marks.watermark, least)

    def read_from(self, partition: str) -> None:
        others = (self.marks.partitions.get(name, NO_TIME) for name in self._active if name != partition)
        self._partition, self._held = partition, min(others, default=-NO_TIME)

    def is_late(self, event: Event) -> bool:
        return NO_TIME < event.time < self.marks.watermark

    def add(self, event: Event) -> None:
        """Take an event of the current partition, and move the watermark."""
        marks = self.marks
        if event.time == NO_TIME:
            event.time = marks.latest
        else:
            if event.time > marks.latest:
                marks.latest = event.time
            own = event.time if event.op == TICK else event.time - self._delay
            if own > marks.partitions.get(self._partition, NO_TIME):
                marks.partitions[self._partition] = own
                marks.watermark = max(marks.watermark, min(own, self._held))
        event.turn = event.time
        self.restore(event)

    def add_due(self, event: Event) -> None:
        """Take an event that goes after all that are due now, and before all others."""
        event.turn = self.marks.watermark
        self.restore(event)

    def restore(self, event: Event) -> None:
        heappush(self._heap, (event.turn, event.seq, event))

    def has_due(self, everything: bool = False) -> bool:
        return bool(self._heap) and (everything or self._heap[0][0] <= self.marks.watermark)

    def pop(self) -> Event:
        return heappop(self._heap)[2]
