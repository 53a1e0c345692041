"""The flow's two ends, on the first worker. Between them they bound the chunks in flight, which Bytewax does not."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition

from nearflow.answers import Answered
from nearflow.chunks import Chunk, Source
from nearflow.dataflow.pace import Pace
from nearflow.dataflow.stages import Failed, Outcome
from nearflow.errors import NearflowError

_IN_FLOW = 3  # One for each of decoding, scanning and merging to work on.
_UNDELIVERED = 5
_IDLE_WAIT = 0.05


class Delivery:
    """Hands answers on, from a thread of its own, so that a commit runs beside the next scan."""

    def __init__(self, deliver: Callable[[list[Answered]], None]) -> None:
        self._deliver = deliver
        self._changed = threading.Condition()
        self._ready: list[Answered] = []
        self._closed = self._broken = False
        self.pending = 0
        self.error: BaseException | None = None  # The first from anywhere in the flow.
        self._thread = threading.Thread(target=self._run, name="nearflow-deliver", daemon=True)
        self._thread.start()

    def put(self, answered: Answered, alone: bool) -> None:
        """An event that is `alone` in the flow has nothing to overlap with, and is spared the wait for a thread."""
        if alone and not self.pending and not self._closed:
            self._hand_on([answered])
            return
        with self._changed:
            self._ready.append(answered)
            self.pending += 1
            self._changed.notify_all()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error

    def wait_below(self, pending: int, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.pending < pending, seconds)

    def close(self) -> None:
        """Return once all that was put has been delivered."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        while group := self._take():
            self._hand_on(group)
            with self._changed:
                self.pending -= len(group)
                self._changed.notify_all()

    def _hand_on(self, group: list[Answered]) -> None:
        if self._broken:
            return
        last = next((n for n, answered in enumerate(group) if answered.failure), len(group) - 1)
        try:
            self._deliver(group[: last + 1])
            if group[last].failure:
                raise NearflowError(group[last].failure)
        except BaseException as error:
            self._broken = True
            self.fail(error)

    def _take(self) -> list[Answered]:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._closed)
            group, self._ready = self._ready, []
            return group


class Pump(StatelessSourcePartition[Chunk], StatelessSinkPartition[tuple[str, Outcome]]):
    """Reads a chunk whenever there is room for one, and takes the outcomes. Both happen on one thread."""

    def __init__(self, source: Source, delivery: Delivery, pace: Pace, stop: threading.Event) -> None:
        self._source, self._delivery, self._pace, self._stop = source, delivery, pace, stop
        self._in_flow = 0
        self._ended = self._releasing = self._unfinished = False
        self._last_in = self._last_out = 0.0
        self._pause = 0.0

    def next_batch(self) -> list[Chunk]:
        over = self._ended and not self._in_flow and not self._unfinished
        if over or self._stop.is_set() or self._delivery.error:
            raise StopIteration
        try:
            chunk = self._read()
        except Exception as error:
            self._delivery.fail(error)
            raise StopIteration from None
        now = time.monotonic()
        if chunk is None:
            # Bytewax's own pause is 1 ms, longer than a whole lookup. Ours starts short and grows to that.
            self._pause = min(0.001, 0.0001 + (now - self._last_in) / 8) if self._in_flow else 0
            return []
        self._in_flow += 1
        self._ended, self._releasing = self._ended or chunk.end, chunk.releases
        self._last_in, self._pause = now, 0
        return [replace(chunk, began=now, within_radius=self._pace.within_radius)]

    def _read(self) -> Chunk | None:
        # With nothing in the flow this worker has nothing else to do, so it may block.
        wait = 0 if self._in_flow else _IDLE_WAIT
        if self._in_flow == _IN_FLOW or not self._delivery.wait_below(_UNDELIVERED - self._in_flow, wait):
            return None
        if self._unfinished:
            return Chunk(release=self._releasing)
        return None if self._ended else self._source.read(self._pace.limit, wait)

    def next_awake(self) -> datetime:
        return datetime.now(UTC) + timedelta(seconds=self._pause)

    def write_batch(self, items: list[tuple[str, Outcome]]) -> None:
        for _, outcome in items:
            if isinstance(outcome, Failed):
                self._delivery.fail(outcome.error)
                continue
            self._in_flow -= 1
            if outcome is not None:
                now = time.monotonic()
                self._pace.note(outcome, now - max(outcome.began, self._last_out))
                self._last_out, self._unfinished = now, outcome.unfinished
                self._delivery.put(outcome, alone=outcome.events == 1 and not self._in_flow)


class _Unused(StatelessSourcePartition[Chunk], StatelessSinkPartition[tuple[str, Outcome]]):
    def next_batch(self) -> list[Chunk]:
        raise StopIteration

    def write_batch(self, items: list[tuple[str, Outcome]]) -> None:
        if items:
            raise RuntimeError("an outcome reached a worker other than the first: Bytewax's hash of keys has changed")


class Inlet(DynamicSource[Chunk]):
    def __init__(self, pump: Pump | None, connected: Callable[[], None]) -> None:
        self._pump, self._connected = pump, connected

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Pump | _Unused:
        self._connected()  # Bytewax has its connections by now, and this worker has taken nothing from them.
        return self._pump if self._pump and worker_index == 0 else _Unused()


class Outlet(DynamicSink[tuple[str, Outcome]]):
    def __init__(self, pump: Pump | None) -> None:
        self._pump = pump

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Pump | _Unused:
        return self._pump if self._pump and worker_index == 0 else _Unused()
