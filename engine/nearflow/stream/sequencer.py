"""The one stage that sees every event in order of arrival. It numbers them and decides when each is processed."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from nearflow import limits
from nearflow.answers import Changes, Standing
from nearflow.chunks import Chunk, Part, Request, Snapshot
from nearflow.options import Options, microseconds
from nearflow.stream import stored, times
from nearflow.stream.batches import Batch, Closing
from nearflow.stream.decode import Decoded, keep_text
from nearflow.stream.events import NO_TIME, QUERY, REJECTED, TICK, Event
from nearflow.stream.timeline import Timeline, wrong_size
from nearflow.stream.watermark import Waiting

# One tick can release millions of events, and one chunk can ask for millions of neighbours. Events for which a chunk's
# answer has no room wait, in order, for the next.
_ANSWER_BYTES = 96 * 2**20
_NEIGHBOR_BYTES = 64


def _known(time: int) -> int | None:
    return None if time == NO_TIME else time


class Sequencer:
    def __init__(self, options: Options, durable: bool, bounded: bool = True) -> None:
        """If it is `bounded`, its caller must follow an unfinished answer with another chunk."""
        self._options, self._durable, self._bounded = options, durable, bounded
        self._within_radius = limits.K
        self._failure: str | None = None
        self._unstored: dict[int, Event] = {}  # Events of this chunk that wait, by seq.
        self._released: list[int] = []  # Seqs of earlier chunks that wait no more.
        self._requests: list[tuple[Request, range, set[int]]] = []  # Unanswered, each with its seqs that wait.
        self._room = math.inf
        self._begin({})

    def _begin(self, state: Mapping[bytes, bytes]) -> None:
        options = self._options
        self._counters = stored.counters_in(state)
        self._counters.dim = self._counters.dim or options.dim or options.metric.dim
        self._timeline = Timeline(options, self._counters, self._durable)
        self._waiting = Waiting(microseconds(options.max_delay) if options.max_delay else 0, self._counters.marks)
        for _, _, event in stored.WAITING.read(state):
            self._waiting.restore(event)
        for key, _, writes in stored.WRITES.read(state):
            self._timeline.catalog.restore_writes(key, writes)
        self._stored_watches = stored.watches_in(state)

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
        self._room = _ANSWER_BYTES if self._bounded else math.inf
        self._within_radius = chunk.within_radius
        self._release()
        first = self._counters.seq
        for part, events in zip(chunk.parts, decoded.events, strict=True):
            if self._failure is None:
                self._arrive(part, events)
        self._release(chunk.releases)
        batches = self._timeline.take_batches()
        batches[-1].closing = self._closing(chunk, first)
        return batches

    def _restore(self, snapshot: Snapshot) -> list[Batch]:
        if snapshot.state:
            self._begin(snapshot.state)
        self._timeline.catalog.batch.state = snapshot.state
        self._timeline.catalog.restore_items(snapshot.items)
        return self._timeline.take_batches()

    def _restore_watches(self) -> None:
        """After the items, and in a batch with no events, so that the lists that they start from cause no update."""
        for watch in self._stored_watches:
            self._timeline.catalog.watch(watch.event, watch.born)
        self._stored_watches = []
        self._timeline.cut()

    def _arrive(self, part: Part, events: list[Event]) -> None:
        counters, waiting = self._counters, self._waiting
        delayed = self._options.max_delay is not None and not part.reference
        if delayed:
            waiting.read_from(part.partition)
        for row, event in enumerate(events):
            if self._failure is not None:
                return
            event.seq = seq = counters.seq
            counters.seq = seq + 1
            if not event.id:
                event.id = f"#{seq}"
            if event.size != counters.dim or delayed:
                self._admit(event, delayed)
            # A query by example, or one whose size cannot be checked yet, may still be rejected.
            if event.op == REJECTED or (event.op == QUERY and (not event.vector or (event.size and not counters.dim))):
                keep_text(event, part, row)
            if delayed and event.op != REJECTED and (event.op != QUERY or event.time != NO_TIME):
                self._delay(event)
            elif self._room <= 0:
                waiting.add_due(event)
                self._unstored[seq] = event
            else:
                self._process(event)
                if self._failure is not None and part.lines is not None:
                    self._failure = f"{part.origin}, line {part.lines[row]}: {event.error}"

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

    def _delay(self, event: Event) -> None:
        if event.op != TICK or not self._waiting.is_late(event):
            self._waiting.add(event)
            self._unstored[event.seq] = event
            self._release()

    def _release(self, everything: bool = False) -> None:
        while self._waiting.has_due(everything) and self._room > 0 and self._failure is None:
            event = self._waiting.pop()
            if self._unstored.pop(event.seq, None) is None:
                self._released.append(event.seq)
            self._process(event)

    def _process(self, event: Event) -> None:
        self._timeline.process(event)
        k = event.k if event.search is None or not event.search.open_ended else self._within_radius
        self._room -= _NEIGHBOR_BYTES * k + len(event.vector)
        if self._options.strict:
            if event.op == REJECTED:
                self._failure = f"event {event.seq}: {event.error}"
            elif self._durable and event.search and event.search.like:
                self._room = 0  # The scan may yet refuse its vector, and nothing after it may then be committed.

    def _closing(self, chunk: Chunk, first: int) -> Closing:
        counters, catalog = self._counters, self._timeline.catalog
        taken: Counter[str] = Counter()
        start = first
        for part in chunk.parts:
            seqs = range(start, min(start + len(part), counters.seq))
            if part.request is not None and len(seqs) == len(part):
                self._requests.append((part.request, seqs, self._unstored.keys() & seqs if self._unstored else set()))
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
        cut = None if self._failure is None else taken
        chunk = chunk if cut is None else replace(chunk, cursors={})
        unfinished, released = self._waiting.has_due(chunk.releases), set(self._released)
        self._requests = [(request, seqs, waiting - released) for request, seqs, waiting in self._requests]
        requests = [(request, seqs, len(waiting)) for request, seqs, waiting in self._requests]
        if not unfinished:
            self._requests = []
        return Closing(chunk, counters.seq - first, standing, self._changes(), requests, self._failure, cut, unfinished)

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
