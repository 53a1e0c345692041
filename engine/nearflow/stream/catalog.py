"""Which items and watches exist. Every cause of an end (delete, replacement, window, ttl) is settled here."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import heapify, heappop, heappush
from itertools import count, starmap

from nearflow.answers import Changes
from nearflow.index.queries import NEVER
from nearflow.options import Options
from nearflow.stream import stored
from nearflow.stream.batches import Batch, Watch
from nearflow.stream.events import Event
from nearflow.stream.stored import Item, decode_item, encode, encode_item, field_of, names_of, shard_of


class KeySet:
    """One key's items and watches, each as id to born. It lasts only while it has some."""

    __slots__ = ("items", "key", "recent_born", "recent_ids", "space", "watches", "writes")

    def __init__(self, key: str | None, space: int) -> None:
        self.key, self.space, self.writes = key, space, 0
        self.items: dict[str, int] = {}
        self.watches: dict[str, int] = {}
        # Under --window N, write j is at place j % N.
        self.recent_ids: list[str] = []
        self.recent_born: list[int] = []


# When, the born, and where to find it: in the set's items or its watches. Borns differ, so the rest never compares.
Expiry = tuple[int, int, KeySet, dict[str, int], str]


class Catalog:
    """Each change is noted in `batch` for the workers and, in a durable run, for the store."""

    def __init__(self, options: Options, batch: Batch, durable: bool) -> None:
        self._window, self._shards, self._durable = options.window, options.shards, durable
        self._spaces = count()
        self._expiries: list[Expiry] = []
        self._written: set[KeySet] = set()
        # Since the last `take_changes`: stored items that have gone, and by born the new ones and their `write`.
        self._gone: list[tuple[str | None, str]] = []
        self._unstored: dict[int, tuple[Event, int]] = {}
        self._state: dict[bytes, bytes | None] = {}
        self.sets: dict[str | None, KeySet] = {}
        self.items = self.watches = 0
        self.batch = batch

    def take_changes(self) -> Changes:
        """An item that has come and gone since the last call costs the store nothing."""
        items: defaultdict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        shards, state = self._shards, self._state
        for field in starmap(field_of, self._gone):
            items[shard_of(field, shards)][field] = None
        for born, (event, write) in self._unstored.items():
            field = field_of(event.key, event.id)
            item = Item(born, write, event.time, event.expires, event.vector, event.attrs)
            items[shard_of(field, shards)][field] = encode_item(item)
        for keyed in self._written:
            if self.sets.get(keyed.key) is keyed:
                state[stored.WRITES.field(key=keyed.key)] = encode(keyed.writes)
        self._gone, self._unstored, self._written, self._state = [], {}, set(), {}
        return Changes(dict(items), state)

    def _set_of(self, key: str | None) -> KeySet:
        return self.sets.get(key) or self.sets.setdefault(key, KeySet(key, next(self._spaces)))

    def write(self, event: Event, born: int, replaced_at: int, clock: int) -> None:
        keyed, id, window = self.sets.get(event.key) or self._set_of(event.key), event.id, self._window
        # A made-up id must replace no one's item, and one loaded from an export may bear the same seq.
        if id in keyed.items and id == f"#{event.seq}":
            id = event.id = next(free for n in count(1) if (free := f"#{event.seq}.{n}") not in keyed.items)
        if id in keyed.items:
            self._end(keyed, id, keyed.items[id], replaced_at)
        keyed.items[id] = born
        self.items += 1
        self.batch.written.add(born, keyed.space, id, event.vector, event.attrs)
        if self._durable:
            self._unstored[born] = event, keyed.writes
        if window is not None:
            self._slide(keyed, id, born, window)
        if event.expires <= clock:
            self._remove(keyed, id, born)
        elif event.expires != NEVER:
            self._schedule((event.expires, born, keyed, keyed.items, id))

    def _slide(self, keyed: KeySet, id: str, born: int, window: int) -> None:
        if keyed.writes < window:
            keyed.recent_ids.append(id)
            keyed.recent_born.append(born)
        else:
            place = keyed.writes % window
            oldest = keyed.recent_ids[place]
            if keyed.items.get(oldest) == keyed.recent_born[place]:
                self._remove(keyed, oldest, born)
            keyed.recent_ids[place], keyed.recent_born[place] = id, born
        keyed.writes += 1
        if self._durable:
            self._written.add(keyed)

    def delete(self, key: str | None, id: str, at: int) -> None:
        if (keyed := self.sets.get(key)) and id in keyed.items:
            self._remove(keyed, id, at)

    def _end(self, keyed: KeySet, id: str, born: int, at: int) -> None:
        self.batch.deaths[born] = at
        self.items -= 1
        if self._durable and self._unstored.pop(born, None) is None:
            self._gone.append((keyed.key, id))

    def _remove(self, keyed: KeySet, id: str, at: int) -> None:
        self._end(keyed, id, keyed.items.pop(id), at)
        if not keyed.items:
            self.batch.emptied.append((at, keyed.key))
            self._drop_if_unused(keyed)

    def _drop_if_unused(self, keyed: KeySet) -> None:
        if not keyed.items and not keyed.watches:
            del self.sets[keyed.key]
            if self._durable and self._window is not None:
                self._state[stored.WRITES.field(key=keyed.key)] = None

    def watch(self, event: Event, born: int) -> None:
        keyed = self._set_of(event.key)
        keyed.watches[event.id] = born
        self.watches += 1
        self.batch.watches.append(Watch(born, keyed.space, event))
        if event.expires != NEVER:
            self._schedule((event.expires, born, keyed, keyed.watches, event.id))
        if self._durable and born >= self.batch.start:
            self._state[stored.WATCHES.field(born)] = encode(stored.StoredWatch(born, event))

    def unwatch(self, key: str | None, id: str, at: int) -> None:
        if (keyed := self.sets.get(key)) and id in keyed.watches:
            born = keyed.watches.pop(id)
            self.watches -= 1
            self.batch.ended[born] = at
            if self._durable:
                self._state[stored.WATCHES.field(born)] = None
            self._drop_if_unused(keyed)

    def _schedule(self, expiry: Expiry) -> None:
        heappush(self._expiries, expiry)
        # Entries of what has gone by other causes would otherwise stay for a whole ttl.
        if len(self._expiries) > 2 * (self.items + self.watches) + 1024:
            self._expiries = [each for each in self._expiries if each[3].get(each[4]) == each[1]]
            heapify(self._expiries)

    def due(self, clock: int) -> list[Expiry]:
        expiries, due = self._expiries, []
        while expiries and expiries[0][0] <= clock:
            due.append(heappop(expiries))
        return due

    def expire(self, due: list[Expiry], at: int) -> None:
        for _, born, keyed, among, id in due:
            if among.get(id) != born:
                continue
            if among is keyed.items:
                self._remove(keyed, id, at)
            else:
                self.unwatch(keyed.key, id, at)

    def restore_writes(self, key: str | None, writes: int) -> None:
        keyed, held = self._set_of(key), min(writes, self._window or 0)
        keyed.writes, keyed.recent_ids, keyed.recent_born = writes, [""] * held, [0] * held

    def restore_items(self, fields: Mapping[bytes, bytes]) -> None:
        """Items come in any order, after their key's count of writes."""
        written, window, keyed = self.batch.written, self._window, None
        for (key, id), item in zip(map(names_of, fields), map(decode_item, fields.values()), strict=True):
            if keyed is None or keyed.key != key:
                keyed = self._set_of(key)
            born, known = item.born, len(keyed.items)
            keyed.items[id] = born
            if len(keyed.items) == known:  # A scan of a Redis hash may give a field twice.
                continue
            self.items += 1
            written.add(born, keyed.space, id, item.vector, item.attrs)
            if window is not None:
                keyed.recent_ids[item.write % window], keyed.recent_born[item.write % window] = id, born
            if item.expires != NEVER:
                self._schedule((item.expires, born, keyed, keyed.items, id))
