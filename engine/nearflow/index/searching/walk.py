"""Passes queries over a chain of blocks: a screen's tile tests a run of them, and what passes is refined."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import address, call, int64, lowest_bit, pointer
from nearflow.index.machine.simd import Simd
from nearflow.index.searching.refine import Search, refine
from nearflow.index.searching.screen import LANES, RUN
from nearflow.index.table.chains import Links
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

AHEAD = 4  # After a run's addresses come those of this many more blocks, or the last again, for a tile to prefetch.
LONGEST_RUN = 256
_FEW = 24  # Fewer candidates than this wait for the next run, so that their rows are fetched together.
_SHARED = 6  # Queries in a row with one mask, from which it pays to apply that to whole blocks.
_QUERIES = 64  # In one call of a tile, so that their probes and its results stay in the first-level cache.


class Walk(NamedTuple):
    """A tile, what it reads of the queries, and scratch."""

    tile: int
    params: int
    probes: int
    probe_bytes: int
    blocks: Array  # The run at hand, by number
    addresses: Array  # and by where its sketches lie.
    passed: Array
    allowed: Array  # For each block of the run, the rows that pass one mask.
    pairs: Array


def new_walk(tile: int, params: int, probes: Array, pairs: Array) -> Walk:
    run = np.empty((2, LONGEST_RUN + AHEAD), np.int64)
    passed = np.empty((_QUERIES + 1, RUN), np.uint32)
    return Walk(
        tile, params, probes.ctypes.data, probes.nbytes // len(probes), run[0], run[1], passed, passed[-1], pairs
    )


@inner
def load_run(walk: Walk, links: Links, block: int, most: int) -> tuple[int, int]:
    """Make up to `most` blocks the run at hand. Returns how many, and the block after them."""
    count = 0
    while block >= 0 and count < most:
        walk.blocks[count], walk.addresses[count] = block, address(links.words) + block * links.words.strides[0]
        block = links.following[block]
        count += 1
    later = block
    for n in range(count, count + AHEAD):
        walk.addresses[n] = (
            address(links.words) + later * links.words.strides[0] if later >= 0 else walk.addresses[n - 1]
        )
        later = int64(links.following[later]) if later >= 0 else later
    return count, block


@inner
def filled_lanes(links: Links, block: int) -> int:
    """A bit for each lane of a block that holds a row."""
    chain = links.owners[block]
    filled = (links.counts[chain] - 1) % LANES + 1 if links.heads[chain] == block else LANES
    return int((1 << filled) - 1)


@inner
def rows_in(walk: Walk, links: Links, b: int) -> int:
    """How many rows block b of the run holds. Only the first can be partly full."""
    return LANES if b else int(lowest_bit(~filled_lanes(links, walk.blocks[0])))


@inner
def run_tile(search: Search, walk: Walk, links: Links, first: int, blocks: int, queries: Array, params: int) -> None:
    rows = address(walk.addresses) + 8 * first, blocks, links.words.shape[1]
    asked = walk.probes, walk.probe_bytes, address(queries), len(queries), address(search.bounds)
    call(walk.tile, None, (*rows, *asked, params, address(walk.passed)))


@inner
def propose(pairs: Array, count: int, q: int, rows: Array, bits: int) -> int:
    """Append the rows whose bits are set to the `count` pairs, which must have room, and return the new count."""
    while bits:
        row = rows[lowest_bit(bits)]
        pairs[count, 0], pairs[count, 1] = q, row
        count += 1
        bits &= bits - 1
    return count


@emitted
def _not_zero(_: Any, words: Any) -> Any:
    """A bit for each of RUN 32-bit words."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, RUN)
        return simd.bits(b.icmp_unsigned("!=", simd.load(args[0], simd.ints), simd.ints(0)))

    return types.int64(types.int64), emit


@inner
def _apply_mask(search: Search, walk: Walk, links: Links, blocks: int, queries: Array, n: int, known: int) -> int:
    """Clear the hits that fail a query's mask, if it shares that with its neighbours. `refine` sees to any others.

    `known` is the mask that `walk.allowed` holds, and so is the result.
    """
    mask: int = search.asks[queries[n]].mask
    if mask != known:
        if n + _SHARED >= len(queries) or search.asks[queries[n + _SHARED]].mask != mask:
            return known
        for b in range(blocks):
            rows, bits = links.rows[walk.blocks[b]], 0
            for lane in range(rows_in(walk, links, b)):
                bits |= int64(pointer(mask, np.uint8)[rows[lane]] != 0) << lane
            walk.allowed[b] = bits
    for b in range(RUN):
        walk.passed[n, b] &= walk.allowed[b]
    return mask


@compiled
def visit(search: Search, walk: Walk, links: Links, block: int, queries: Array, run: int) -> None:
    """Scan from a block to the end of its chain. Runs start at `run` blocks and grow, as the bounds settle."""
    count = 0
    while block >= 0:
        blocks, block = load_run(walk, links, block, run)
        run, first_lanes, mask = min(run + (run + 1) // 2, RUN), filled_lanes(links, walk.blocks[0]), 0
        for start in range(0, len(queries), _QUERIES):
            some = queries[start : start + _QUERIES]
            run_tile(search, walk, links, int64(0), blocks, some, walk.params)
            for n in range(len(some)):
                if search.asks[some[n]].mask:
                    mask = _apply_mask(search, walk, links, blocks, some, n, mask)
                hit = _not_zero(address(walk.passed[n])) & ((1 << blocks) - 1)
                while hit:
                    b = lowest_bit(hit)
                    hit &= hit - 1
                    if count + LANES > len(walk.pairs):
                        refine(search, walk.pairs, count)
                        count = 0
                    count = propose(
                        walk.pairs,
                        count,
                        some[n],
                        links.rows[walk.blocks[b]],
                        walk.passed[n, b] & (first_lanes if b == 0 else -1),
                    )
        if count >= _FEW or (count and (block < 0 or run < RUN)):
            refine(search, walk.pairs, count)
            count = 0
