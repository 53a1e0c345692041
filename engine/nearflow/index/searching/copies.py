"""Rows whose vector a space holds very many times.

Equal rows tie, so no screen rules them out. Here they lie in a list, in order of born: a query measures one of them,
and takes from the list until it has enough. Which rows are here decides only the speed.

Each vector hashes to one slot of a small table, and a majority vote finds the slot's commonest. Once that has been seen
often enough, its further copies are listed.
"""

import math
from typing import NamedTuple

import numpy as np

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.memory import lengthened
from nearflow.index.machine.native import pointer
from nearflow.index.searching.batch import QueryBatch, same_place
from nearflow.index.searching.heaps import loses_ties
from nearflow.index.searching.refine import Search, measure, offer, vector_at
from nearflow.index.table.rows import Rows
from nearflow.index.table.storage import Operand
from nearflow.vectors import Array

_SLOT_BITS = 12
# Every query measures every list of its space, so the more lists there are, the more copies it takes to start one.
_OFTEN, _MORE_OFTEN = 64, 8
_SLOT = np.dtype([(field, np.int64) for field in ("hash", "votes", "size", "first", "last")])
_LINK = np.dtype([(field, np.int32) for field in ("slot", "before", "after")])  # -1 stands for none.
_UNLINKED = np.array((-1, -1, -1), _LINK)
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


class _Lists(NamedTuple):
    slots: Array
    links: Array  # by row, as far as the last that is listed.
    used: Array  # The slots that have a list.
    ordered: bool  # Stored rows come back in any order.


class Copies:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._lists = _Lists(np.zeros(2**_SLOT_BITS, _SLOT), np.zeros(0, _LINK), np.zeros(0, np.int64), True)
        self._shrunk = self._shuffled = False  # Since the last `tidy`.

    def __bool__(self) -> bool:
        return bool(len(self._lists.used))

    def take_in(self, rows: Array) -> Array:
        """List those of the rows that are common, and return the others."""
        slots, lists = np.empty(len(rows), np.int64), self._lists
        if not _vote(lists.slots, len(lists.used), self._rows.storage.operand(), self._rows.places, rows, slots):
            return rows
        self._shuffled |= not self._append(rows[slots >= 0], slots[slots >= 0])
        self._lists = self._lists._replace(ordered=lists.ordered and not self._shuffled)
        others: Array = rows[slots < 0]
        return others

    def remove(self, rows: Array) -> None:
        if self:
            _unlink(self._lists, rows)
            self._shrunk = True
            self._note_used()

    def renumber(self, old: Array) -> None:
        if self:
            self._relink(lengthened(self._lists.links, int(old.max()) + 1, _UNLINKED)["slot"][old])

    def tidy(self) -> Array:
        """Put the lists in order, once rows have stopped coming out of it, and give back those that have dwindled."""
        if not self._lists.ordered and not self._shuffled:
            self._relink(self._lists.links["slot"].copy())
        slots, links, used, _ = self._lists
        short = used[2 * slots["size"][used] < _OFTEN + _MORE_OFTEN * len(used)] if self._shrunk else used[:0]
        rows = np.flatnonzero(np.isin(links["slot"], short)) if len(short) else short
        if len(rows):
            self.remove(rows)
        self._shrunk = self._shuffled = False
        return rows

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        _scan(batch.search, self._lists, self._rows.places, queries, batch.places)

    def _append(self, rows: Array, slots: Array) -> bool:
        self._lists = self._lists._replace(links=lengthened(self._lists.links, self._rows.size, _UNLINKED))
        self._note_used()
        return _link(self._lists, self._rows.born, rows, slots)

    def _note_used(self) -> None:
        self._lists = self._lists._replace(used=np.flatnonzero(self._lists.slots["size"]))

    def _relink(self, slot_of: Array) -> None:
        rows = np.flatnonzero(slot_of >= 0)
        rows = rows[self._rows.born[rows].argsort()]
        self._lists.slots["last"] = -1
        self._lists = self._lists._replace(links=np.zeros(0, _LINK), ordered=True)
        self._append(rows, slot_of[rows].astype(np.int64))


@inner
def _hash(start: int, size: int, seed: int) -> int:
    """Of the whole 32-bit words among `size` bytes."""
    total, words = np.uint64(seed) * _OTHER_ODD, pointer(start, np.uint32)
    for i in range(size // 4):
        mixed = (words[i] + np.uint64(i) * _OTHER_ODD) * _ODD
        total += mixed ^ mixed >> np.uint64(29)
    return int(np.int64(total * _ODD))


@inner
def _differ(one: int, other: int, size: int) -> bool:
    a, b, differing = pointer(one, np.uint8), pointer(other, np.uint8), np.uint8(0)
    for i in range(size):
        differing = np.uint8(differing | a[i] ^ b[i])
    return bool(differing)


@inner
def _equal(stored: Operand, row: int, other: int) -> bool:
    (values, features, length), twin = vector_at(stored, row), vector_at(stored, other)
    if length != twin[2] or _differ(values, twin[0], length * stored.itemsize):
        return False
    return not features or not _differ(features, twin[1], 8 * length)


@compiled
def _vote(table: Array, lists: int, stored: Operand, places: Array, rows: Array, slots: Array) -> int:
    """Fill `slots` with the list that each row joins, or -1, and count those that join one."""
    joined = 0
    for i, row in enumerate(rows):
        values, features, length = vector_at(stored, row)
        code = _hash(values, length * stored.itemsize, _hash(features, 8 * length if features else 0, places[row]))
        number = code >> 64 - _SLOT_BITS & len(table) - 1
        slot, slots[i] = table[number], -1
        if not slot.size:
            slot.hash = slot.hash if slot.votes else code
            slot.votes += 1 if slot.hash == code else -1
            if slot.votes <= _OFTEN + _MORE_OFTEN * lists:
                continue
            slot.votes, slot.first, slot.last, lists = 0, row, -1, lists + 1
        elif slot.hash != code or places[slot.first] != places[row] or not _equal(stored, row, slot.first):
            continue
        slot.size += 1
        slots[i], joined = number, joined + 1
    return joined


@compiled
def _link(lists: _Lists, born: Array, rows: Array, slots: Array) -> bool:
    """Whether each row was born after the one that it follows."""
    ordered = True
    for i, row in enumerate(rows):
        slot, link = lists.slots[slots[i]], lists.links[row]
        link.slot, link.before, link.after = slots[i], slot.last, -1
        if slot.last < 0:
            slot.first = row
        else:
            lists.links[slot.last].after = row
            ordered &= born[slot.last] < born[row]
        slot.last = row
    return ordered


@compiled
def _unlink(lists: _Lists, rows: Array) -> None:
    for row in rows:
        if row < len(lists.links) and lists.links[row].slot >= 0:
            link = lists.links[row]
            slot, link.slot = lists.slots[link.slot], -1
            slot.size -= 1
            if link.before < 0:
                slot.first = link.after
            else:
                lists.links[link.before].after = link.after
            if link.after < 0:
                slot.last = link.before
            else:
                lists.links[link.after].before = link.before


@inner
def _take(search: Search, lists: _Lists, q: int, row: int) -> None:
    distance, ask = measure(search, q, row), search.asks[q]
    while row >= 0 and not distance > search.bounds[q] and not math.isnan(search.bounds[q]):
        if lists.ordered and (
            search.born[row] > ask.at or (distance == search.bounds[q] and loses_ties(ask, row, search.born))
        ):
            return
        offer(search, q, row, distance)
        row = lists.links[row].after


@compiled
def _scan(search: Search, lists: _Lists, row_places: Array, queries: Array, places: Array) -> None:
    first = 0
    while first < len(queries):
        last = same_place(queries, places, first)
        for number in lists.used:
            if row_places[lists.slots[number].first] == places[queries[first]]:
                for q in queries[first:last]:
                    _take(search, lists, q, lists.slots[number].first)
        first = last
