"""Events in processing order: each takes the next position, moves the clock and has its effect."""

from nearflow.options import Options
from nearflow.stream.batches import Batch, Lookup
from nearflow.stream.catalog import Catalog, KeySet
from nearflow.stream.events import DELETE, OBSERVE, QUERY, REJECTED, UNWATCH, UPSERT, WATCH, Event, SearchOptions
from nearflow.stream.stored import Counters

# A batch adds all its writes before it searches, so its cost grows with the square of its length.
_LONGEST_BATCH = 4096
# A top-k watch holds every near item that dies within a batch. Those that die at its very start cost nothing.
_MASS_EXPIRY = 1024


def wrong_size(size: int, dim: int, kind: str) -> str:
    return f"vector has {size} {'bits' if kind == 'bits' else 'values'}; this collection has {dim}"


class Timeline:
    def __init__(self, options: Options, counters: Counters, durable: bool) -> None:
        self._kind, self._counters = options.vectors, counters
        self._longest = options.batch_size or _LONGEST_BATCH
        self._batch = Batch(0, 2 * counters.position)
        self._done: list[Batch] = []
        self.catalog = Catalog(options, self._batch, durable)

    def cut(self) -> None:
        """End the current batch."""
        batch = self._batch
        batch.dim, self._counters.position = self._counters.dim, batch.end // 2
        self._done.append(batch)
        self._batch = self.catalog.batch = Batch(batch.number + 1, batch.end)

    def take_batches(self) -> list[Batch]:
        self.cut()
        done, self._done = self._done, []
        return done

    def _place(self, event: Event) -> int:
        """Give an event its place among the outputs, and return its first instant."""
        if len(self._batch.events) >= self._longest:
            self.cut()
        batch = self._batch
        now = batch.start + 2 * len(batch.events)
        batch.events.append(event)
        batch.clocks.append(self._counters.clock)
        return now

    def process(self, event: Event) -> None:
        counters, catalog, op = self._counters, self.catalog, event.op
        if event.time > counters.clock and op != REJECTED:
            counters.clock = event.time
            due = catalog.due(event.time)
            if len(due) > _MASS_EXPIRY:
                self.cut()
            now = self._place(event)
            catalog.expire(due, now)
        else:
            now = self._place(event)
        if op == OBSERVE:
            self._ask(event)
            # The item that it replaces dies before the search, which thus leaves out its own id.
            catalog.write(event, now + 1, now, counters.clock)
        elif op == UPSERT:
            catalog.write(event, now + 1, now + 1, counters.clock)
        elif op == QUERY:
            self._ask(event)
        elif op == DELETE:
            catalog.delete(event.key, event.id, now + 1)
        elif op in (WATCH, UNWATCH):
            catalog.unwatch(event.key, event.id, now + 1)
            if op == WATCH and counters.clock < event.expires:
                catalog.watch(event, now + 1)

    def _ask(self, event: Event) -> None:
        keyed, batch, dim = self.catalog.sets.get(event.key), self._batch, self._counters.dim
        if event.size != dim and event.size and dim:  # The size became known while it waited.
            event.reject(wrong_size(event.size, dim, self._kind))
        elif event.search is not None:
            self._look_up(event, event.search, keyed)
        elif keyed is not None:
            batch.asking.append(len(batch.events) - 1)
            batch.spaces.append(keyed.space)

    def _look_up(self, event: Event, search: SearchOptions, keyed: KeySet | None) -> None:
        items, batch = keyed.items if keyed else {}, self._batch
        if (missing := next((id for id in search.like + search.unlike if id not in items), None)) is not None:
            event.reject(
                f"{'like' if missing in search.like else 'unlike'} names {missing!r}, but there is no such item"
            )
        elif keyed is not None:
            like, unlike = [items[id] for id in search.like], [items[id] for id in search.unlike]
            excluded = like + unlike + [items[id] for id in search.exclude if id in items]
            batch.lookups[len(batch.asking)] = Lookup(search, excluded, like, unlike)
            batch.asking.append(len(batch.events) - 1)
            batch.spaces.append(keyed.space)
