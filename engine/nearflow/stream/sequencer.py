"""The one stage that sees every event in order of arrival. It numbers them and decides when each is processed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from nearflow.answers import Changes, Standing
from nearflow.chunks import Chunk, Part, Request, Snapshot
from nearflow.options import Options, microseconds
from nearflow.stream import stored, times
from nearflow.stream.batches import Batch, Closing
from nearflow.stream.decode import Decoded, keep_text
from nearflow.stream.events import NO_TIME, QUERY, REJECTED, TICK, Event
from nearflow.stream.timeline import Timeline, wrong_size
from nearflow.stream.watermark import Waiting


def _known(time: int) -> int | None:
    return None if time == NO_TIME else time


class Sequencer:
    def __init__(self, options: Options, durable: bool) -> None:
        self._options, self._durable = options, durable
        self._failure: str | None = None
        self._unstored: dict[int, Event] = {}  # Events of this chunk that wait, by seq.
        self._released: list[int] = []  # Seqs of earlier chunks that wait no more.
        self._begin({})

    def _begin(self, state: Mapping[bytes, bytes]) -> None:
        options = self._options
        self._counters = next((each for _, _, each in stored.COUNTERS.read(state)), stored.Counters())
        self._counters.dim = self._counters.dim or options.dim or options.metric.dim
        self._timeline = Timeline(options, self._counters, self._durable)
        self._waiting = Waiting(microseconds(options.max_delay) if options.max_delay else 0, self._counters.marks)
        for _, _, event in stored.WAITING.read(state):
            self._waiting.restore(event)
        for key, _, writes in stored.WRITES.read(state):
            self._timeline.catalog.restore_writes(key, writes)
        self._stored_watches = [watch for _, _, watch in stored.WATCHES.read(state)]

    def sequence(self, decoded: Decoded) -> list[Batch]:
        """The batches of one chunk. The last one closes it."""
        chunk = decoded.chunk
        if self._failure is not None:
            return []
        if chunk.snapshot is not None:
            return self._restore(chunk.snapshot)
        if self._stored_watches:
            self._restore_watches()
        if chunk.active is not None:
            self._waiting.set_active(chunk.active)
            self._release(self._waiting.due())
        first = self._counters.seq
        for part, events in zip(chunk.parts, decoded.events, strict=True):
            if self._failure is None:
                self._arrive(part, events)
        if self._failure is None and (chunk.end if chunk.release is None else chunk.release):
            self._release(self._waiting.due(everything=True))
        batches = self._timeline.take_batches()
        batches[-1].closing = self._closing(chunk, first)
        return batches

    def _restore(self, snapshot: Snapshot) -> list[Batch]:
        if snapshot.state:
            self._begin(snapshot.state)
        self._timeline.catalog.batch.state = snapshot.state
        restore = self._timeline.catalog.restore_item
        for field, value in snapshot.items.items():
            restore(field, stored.decode_item(value))
        return self._timeline.take_batches()

    def _restore_watches(self) -> None:
        """After the items, and in a batch with no events, so that the lists that they start from cause no update."""
        for watch in sorted(self._stored_watches, key=lambda watch: watch.born):
            self._timeline.catalog.watch(watch.event, watch.born)
        self._stored_watches = []
        self._timeline.cut()

    def _arrive(self, part: Part, events: list[Event]) -> None:
        counters, timeline, strict = self._counters, self._timeline, self._options.strict
        delayed = self._options.max_delay is not None and not part.reference
        if delayed:
            self._waiting.read_from(part.partition)
        for row, event in enumerate(events):
            event.seq = seq = counters.seq
            counters.seq = seq + 1
            if not event.id:
                event.id = f"#{seq}"
            if event.size != counters.dim or delayed:
                self._admit(event, delayed)
            if event.op == REJECTED:
                keep_text(event, part, row)
                timeline.emit(event)
            else:
                if event.op == QUERY and (event.size != counters.dim or not event.vector):
                    self._keep_if_doubtful(event, part, row)
                if delayed:
                    self._delay(event)
                else:
                    timeline.process(event)
            if strict and (event.op == REJECTED or self._failure is not None):
                where = f"{part.origin}, line {part.lines[row]}" if part.lines is not None else f"event {seq}"
                self._failure = self._failure or f"{where}: {event.error}"
                return

    def _admit(self, event: Event, delayed: bool) -> None:
        """The checks that depend on earlier events."""
        dim = self._counters.dim
        if event.op == REJECTED:
            return
        if event.size and dim and event.size != dim:
            event.reject(wrong_size(event.size, dim, self._options.vectors))
        elif delayed and event.op != TICK and self._waiting.is_late(event):
            watermark = times.shown(self._counters.marks.watermark)
            event.reject(f"late: time {times.shown(event.time)} is before the watermark, {watermark} (see --max-delay)")
        elif event.size and event.op != QUERY:
            self._counters.dim = event.size

    def _keep_if_doubtful(self, event: Event, part: Part, row: int) -> None:
        """A query by example, or one whose size cannot be checked yet, may still be rejected."""
        if event.size or not event.vector:
            keep_text(event, part, row)

    def _delay(self, event: Event) -> None:
        if event.op == QUERY and event.time == NO_TIME:
            self._timeline.process(event)
        elif event.op != TICK or not self._waiting.is_late(event):
            self._waiting.add(event)
            self._unstored[event.seq] = event
            self._release(self._waiting.due())

    def _release(self, due: Iterable[Event]) -> None:
        for event in due:
            if self._unstored.pop(event.seq, None) is None:
                self._released.append(event.seq)
            self._timeline.process(event)
            if event.op == REJECTED and self._options.strict:
                self._failure = f"event {event.seq}: {event.error}"
                return

    def _closing(self, chunk: Chunk, first: int) -> Closing:
        counters, catalog = self._counters, self._timeline.catalog
        requests: list[tuple[Request, range, int]] = []
        taken: Counter[str] = Counter()
        start = first
        for part in chunk.parts:
            seqs = range(start, min(start + len(part), counters.seq))
            if part.request is not None and len(seqs) == len(part):
                requests.append((part.request, seqs, len(self._unstored.keys() & seqs) if self._unstored else 0))
            taken[part.partition] += len(seqs)
            start = seqs.stop
        standing = Standing(
            counters.seq,
            catalog.items,
            catalog.watches,
            len(self._waiting),
            counters.dim,
            _known(counters.clock),
            _known(counters.marks.watermark),
        )
        if self._failure is not None:
            chunk = replace(chunk, cursors={})
        cut = None if self._failure is None else taken
        return Closing(chunk, counters.seq - first, standing, self._changes(), requests, self._failure, cut)

    def _changes(self) -> Changes | None:
        changes = None
        if self._durable:
            changes = self._timeline.catalog.take_changes()
            changes.state[stored.COUNTERS.field()] = stored.encode(self._counters)
            changes.state |= dict.fromkeys(map(stored.WAITING.field, self._released))
            changes.state |= {stored.WAITING.field(seq): stored.encode(each) for seq, each in self._unstored.items()}
        self._released.clear()
        self._unstored.clear()
        return changes
