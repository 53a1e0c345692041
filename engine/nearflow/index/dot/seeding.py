"""Starts a query off with its likeliest rows.

Until a query has k rows it has no bound, and a screen lets everything through. So for its first run of blocks the tile
writes scores, and the rows are refined in rounds, the least scores first. The first round mostly settles the bound.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearflow.index.dot.codes import AT_GROWTH, AT_LIMIT, RATE, ROUNDING
from nearflow.index.dot.tile import LINE, set_bound, within_bound
from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import address, int64, lowest_bit, pointer
from nearflow.index.machine.simd import Simd
from nearflow.index.searching.refine import Search, refine
from nearflow.index.searching.screen import LANES
from nearflow.index.searching.walk import LONGEST_RUN, Walk, filled_lanes, load_run, propose, rows_in, run_tile
from nearflow.index.table.chains import Links
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

# Queries at a time: few if the run stays in the second-level cache, else enough to share each read of it.
_FEW, _MANY = 8, 32
_CACHED_BYTES = 768 * 2**10


def new_scores(queries: int) -> Array:
    """Scratch: a row for each query, one for minima and one for floors."""
    return np.empty((min(queries, _MANY) + 2, LONGEST_RUN * LANES), np.float32)


@emitted
def _between(_: Any, scores: Any, least: Any, most: Any) -> Any:
    """A bit for each row of a block that scores from `least` to below `most`."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, LANES)
        scores, least, most = simd.load(args[0], simd.reals), simd.splat(args[1]), simd.splat(args[2])
        return simd.bits(b.and_(b.fcmp_ordered(">=", scores, least), b.fcmp_ordered("<", scores, most)))

    return types.int64(types.int64, types.float32, types.float32), emit


@emitted
def _passing(_: Any, scores: Any, block: Any, probe: Any) -> Any:
    """A bit for each row of a block that is within the probe's bound."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, LANES)
        scores, rates = simd.load(args[0], simd.reals), simd.load(simd.at(args[1], RATE, LINE), simd.reals)
        return simd.bits(within_bound(simd, args[2], scores, rates))

    return types.int64(types.int64, types.int64, types.int64), emit


@emitted
def _lower(_: Any, minima: Any, scores: Any, count: Any, stride: Any) -> Any:
    """Write the least score in each lane of `count` blocks."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        simd = Simd(b, LANES)

        def step(i: ir.Value, least: ir.Value) -> list[ir.Value]:
            return [simd.pick("<", least, simd.load(simd.at(args[1], i, args[3]), simd.reals))]

        simd.store(args[0], simd.loop(args[2], [simd.reals(math.inf)], step)[0])

    return types.void(types.int64, types.int64, types.int64, types.int64), emit


@emitted
def _count_below(_: Any, scores: Any, limit: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, LANES)
        return b.ctpop(simd.bits(b.fcmp_ordered("<", simd.load(args[0], simd.reals), simd.splat(args[1]))))

    return types.int64(types.int64, types.float32), emit


@inner
def _cut(scores: Array, blocks: int, wanted: int, minima: Array) -> Any:
    """A score that `wanted` rows or a few more are below, or infinity. Looks only at the minima of groups of rows."""
    lines = min(wanted // (LANES // 2) + 1, blocks)
    for line in range(lines):
        _lower(
            address(minima) + line * LINE, address(scores) + line * LINE, (blocks - line - 1) // lines + 1, lines * LINE
        )
    low, high = np.float32(-math.inf), np.float32(math.inf)
    for pivot in minima[: lines * LANES]:
        if lines == 1 or low < pivot < high:  # For one line, counting costs less than a mispredicted branch.
            below = 0
            for line in range(lines):
                below += _count_below(address(minima) + line * LINE, pivot)
            high = min(high, pivot if below >= wanted else high)
            low = max(low, low if below >= wanted else pivot)
    return high


@inner
def _ceiling(probe: int, bound: float, most: Any) -> Any:
    """Set a probe's bound, and lower `most` to just above the scores that can pass, where that is one number."""
    set_bound(probe, bound)
    limit = pointer(probe + AT_LIMIT, np.float32)[0]
    if pointer(probe + AT_GROWTH, np.float32)[0] == 0 and limit > -math.inf:
        return min(most, np.float32(limit + abs(limit) * ROUNDING + 1e-30))
    return most


@inner
def _round(search: Search, walk: Walk, links: Links, blocks: int, q: int, scores: Array, least: Any, most: Any) -> None:
    probe, count = walk.probes + q * walk.probe_bytes, 0
    most = _ceiling(probe, search.bounds[q], most)
    for start in range(0, blocks, 32):
        hit = 0
        for b in range(min(32, blocks - start)):
            hit |= int64(_between(address(scores) + (start + b) * LINE, least, most) != 0) << b
        while hit:
            b = start + lowest_bit(hit)
            hit &= hit - 1
            bits = _between(address(scores) + b * LINE, least, most)
            if pointer(probe + AT_GROWTH, np.float32)[0]:
                bits &= _passing(address(scores) + b * LINE, walk.addresses[b], probe)
            count = propose(walk.pairs, count, q, links.rows[walk.blocks[b]], bits)
            if count >= LANES:
                refine(search, walk.pairs, count)
                most, count = _ceiling(probe, search.bounds[q], most), 0
    if count:
        refine(search, walk.pairs, count)


@inner
def _floors(search: Search, walk: Walk, links: Links, blocks: int, queries: Array, floors: Array) -> bool:
    """Write infinity for the rows that none of the queries may have, if these could be many, and else its negative."""
    first = last = search.asks[queries[0]].at
    mask = search.asks[queries[0]].mask
    for q in queries:
        first, last = min(first, search.asks[q].at), max(last, search.asks[q].at)
        mask = mask if search.asks[q].mask == mask else 0
    if not mask and not search.turning:
        return False
    for b in range(blocks):
        rows = links.rows[walk.blocks[b]]
        for lane in range(rows_in(walk, links, b)):
            hidden = mask != 0 and pointer(mask, np.uint8)[rows[lane]] == 0
            if search.turning:
                hidden |= (search.born[rows[lane]] > last) | (search.died[rows[lane]] <= first)
            floors[b * LANES + lane] = np.float32(math.inf) if hidden else np.float32(-math.inf)
    return True


@inner
def _settle(search: Search, walk: Walk, links: Links, blocks: int, queries: Array, scores: Array) -> None:
    first_lanes, floors = filled_lanes(links, walk.blocks[0]), scores[-1]
    hiding = _floors(search, walk, links, blocks, queries, floors)
    for n in range(len(queries)):
        q, own = queries[n], scores[n]
        wanted, least = search.asks[q].k + 1, np.float32(-math.inf)
        for i in range(blocks * LANES if hiding else 0):
            own[i] = floors[i] if floors[i] > own[i] else own[i]
        for lane in range(LANES):
            own[lane] = own[lane] if first_lanes >> lane & 1 else np.float32(math.inf)
        while least < math.inf:
            most = np.float32(math.inf)
            if search.bounds[q] == math.inf and wanted < blocks * LANES:
                most = max(_cut(own, blocks, wanted, scores[-2]), least)
            _round(search, walk, links, blocks, q, own, least, most)
            least, wanted = most, 3 * wanted


@compiled
def seed(search: Search, walk: Walk, links: Links, block: int, queries: Array, scores: Array) -> int:
    """Scan one run of blocks, and return the block after it."""
    blocks, after = load_run(walk, links, block, LONGEST_RUN)
    cached = max(_CACHED_BYTES // links.words.strides[0], 1)
    together, step = (_FEW, blocks) if blocks <= cached else (_MANY, (cached + 1) // 2)
    for start in range(0, len(queries), together):
        some = queries[start : start + together]
        for first in range(0, blocks, step):
            run_tile(search, walk, links, first, min(step, blocks - first), some, address(scores) + first * LINE)
        _settle(search, walk, links, blocks, some, scores)
    return after
