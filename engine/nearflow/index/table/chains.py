"""Sets of rows, each a chain of small blocks from one pool, with a sketch beside every row.

Only the first block of a chain may be partly full: a row that leaves is replaced by the chain's last.
"""

from typing import Any, NamedTuple

import numpy as np

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.memory import Paged, lengthened
from nearflow.vectors import Array


class Links(NamedTuple):
    """The arrays of `Chains`, for compiled code. A slot is block × lanes + lane; -1 stands for none."""

    slots: Array  # by row
    rows: Array  # [block, lane]
    words: Array  # [block, line, lane, part] as uint32: line i holds word i of each row's sketch.
    following: Array  # by block: the next of its chain, or the next free one.
    owners: Array  # by block: its chain, if it is in use.
    heads: Array  # by chain
    counts: Array  # by chain: its rows.
    pool: Array  # The first free block, and how many have ever been used.


class Chains:
    def __init__(self, lanes: int, lines: int = 0, word: Any = np.uint32) -> None:
        """Blocks have `lanes` rows, and each row's sketch is `lines` words."""
        parts = np.dtype(word).itemsize // 4
        self._words = Paged((lines, lanes, parts), np.uint32)
        none = np.zeros(0, np.int32)
        self.links = Links(none, none.reshape(0, lanes), self._words.array, none, none, none, none, np.array([-1, 0]))
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def insert(self, rows: Array, chains: Array, sketches: Array | None = None) -> int:
        """Add rows that are in no chain, and return the length of the longest chain that grew."""
        words = self.links.words
        shape = len(rows), words.shape[1], words.shape[3]
        given = np.zeros(shape, np.uint32) if sketches is None else sketches.view(np.uint32).reshape(shape)
        self._size += len(rows)
        while (longest := _insert(self.links, rows, chains, given)) < 0:
            self._reserve(int(rows.max()) + 1, int(chains.max()) + 1, len(rows))
        return longest

    def _reserve(self, rows: int, chains: int, new: int) -> None:
        links = self.links
        heads, counts = lengthened(links.heads, chains, -1), lengthened(links.counts, chains)
        blocks = links.pool[1] + new // links.rows.shape[1] + min(new, len(heads))
        members, following, owners = (lengthened(each, blocks) for each in (links.rows, links.following, links.owners))
        self._words.reserve(len(members), links.pool[1])
        slots = lengthened(links.slots, rows, -1)
        self.links = Links(slots, members, self._words.array, following, owners, heads, counts, links.pool)

    def remove(self, rows: Array) -> None:
        """Drop those of the rows that are here."""
        if self._size:
            self._size -= _remove(self.links, rows)

    def members(self, chains: Array) -> Array:
        """The rows of these chains, one chain after the other."""
        rows = np.empty(self.links.counts[chains].sum(), np.int64)
        _list(self.links, chains, rows, False)
        return rows

    def take(self, chains: Array) -> Array:
        """Like `members`, but empties the chains, which must be distinct."""
        rows = np.empty(self.links.counts[chains].sum(), np.int64)
        _list(self.links, chains, rows, True)
        self._size -= len(rows)
        return rows

    def pop(self, count: int) -> Array:
        """Remove and return about `count` rows from the top of the pool, and give back its memory as it empties.

        This is for chains that are being emptied: no row may be inserted afterwards.
        """
        links, lanes = self.links, self.links.rows.shape[1]
        blocks = np.flatnonzero(links.owners[: links.pool[1]] >= 0)[-(count // lanes + 1) :]
        self._words.trim(int(blocks.max(initial=-1)) + 1)
        chains = links.owners[blocks]
        filled = np.where(links.heads[chains] == blocks, (links.counts[chains] - 1) % lanes + 1, lanes)
        rows: Array = links.rows[blocks][np.arange(lanes) < filled[:, None]][::-1].astype(np.int64)
        self.remove(rows)
        return rows

    def chains_of(self, rows: Array) -> Array:
        """The chain of each row, or -1."""
        slots, chains = lengthened(self.links.slots, int(rows.max(initial=0)) + 1, -1)[rows], np.full(len(rows), -1)
        chains[slots >= 0] = self.links.owners[slots[slots >= 0] // self.links.rows.shape[1]]
        return chains

    def renumber(self, old: Array) -> None:
        """Row `old[i]` is now row i."""
        slots = lengthened(self.links.slots, int(old.max(initial=0)) + 1, -1)[old]
        here = np.flatnonzero(slots >= 0)
        self.links.rows.reshape(-1)[slots[here]] = here
        self.links = self.links._replace(slots=slots)

    def room(self) -> int:
        """How many rows the blocks that have been used could hold."""
        return int(self.links.pool[1]) * int(self.links.rows.shape[1])


@inner
def _extend(links: Links, chain: int) -> None:
    block = links.pool[0]
    if block >= 0:
        links.pool[0] = links.following[block]
    else:
        block = links.pool[1]
        links.pool[1] += 1
    links.following[block], links.owners[block] = links.heads[chain], chain
    links.heads[chain] = block


@inner
def _release(links: Links, block: int) -> None:
    links.following[block], links.owners[block], links.pool[0] = links.pool[0], -1, block


@compiled
def _insert(links: Links, rows: Array, chains: Array, sketches: Array) -> int:
    """Returns -1, with nothing changed, if an array might be too short."""
    lanes, pool, longest = links.rows.shape[1], links.pool, 0
    if pool[1] + len(rows) // lanes + min(len(rows), len(links.heads)) > len(links.rows):
        return -1
    for i in range(len(rows)):
        if rows[i] >= len(links.slots) or chains[i] >= len(links.heads):
            return -1
    for i in range(len(rows)):
        chain = chains[i]
        lane = links.counts[chain] % lanes
        if lane == 0:
            _extend(links, chain)
        block = links.heads[chain]
        links.rows[block, lane], links.slots[rows[i]] = rows[i], block * lanes + lane
        for line in range(sketches.shape[1]):
            for part in range(sketches.shape[2]):
                links.words[block, line, lane, part] = sketches[i, line, part]
        links.counts[chain] += 1
        longest = max(longest, links.counts[chain])
    return longest


@compiled
def _remove(links: Links, rows: Array) -> int:
    lanes, words, removed = links.rows.shape[1], links.words, 0
    for row in rows:
        if row >= len(links.slots) or links.slots[row] < 0:
            continue
        slot = links.slots[row]
        block, lane = slot // lanes, slot % lanes
        chain = links.owners[block]
        links.counts[chain] -= 1
        head, last = links.heads[chain], links.counts[chain] % lanes
        links.rows[block, lane] = moved = links.rows[head, last]
        for line in range(words.shape[1]):
            for part in range(words.shape[3]):
                words[block, line, lane, part] = words[head, line, last, part]
        links.slots[moved] = slot
        links.slots[row] = -1
        if last == 0:
            links.heads[chain] = links.following[head]
            _release(links, head)
        removed += 1
    return removed


@compiled
def _list(links: Links, chains: Array, rows: Array, empty: bool) -> None:
    lanes, end = links.rows.shape[1], 0
    for chain in chains:
        block, left = links.heads[chain], links.counts[chain]
        while block >= 0:
            filled, after = (left - 1) % lanes + 1, links.following[block]
            for lane in range(filled):
                rows[end + lane] = links.rows[block, lane]
                if empty:
                    links.slots[rows[end + lane]] = -1
            if empty:
                _release(links, block)
            block, left, end = after, left - filled, end + filled
        if empty:
            links.heads[chain], links.counts[chain] = -1, 0
