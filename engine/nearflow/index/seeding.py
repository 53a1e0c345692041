"""Starts a query off with its likeliest rows.

Until a query has k rows it has no bound, and a screen lets everything through. So for its first run of blocks the tile
writes scores, and the rows are refined in rounds, the least scores first. The first round mostly settles the bound.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearflow.index.chains import Links
from nearflow.index.codes import RATE
from nearflow.index.compiling import compiled, inner
from nearflow.index.native import address
from nearflow.index.refine import Search, refine
from nearflow.index.screen import LANES, RUN
from nearflow.index.simd import Simd
from nearflow.index.tile import LINE, set_bound, within_bound
from nearflow.index.walk import Walk, filled_lanes, load_run, propose, run_tile
from nearflow.vectors import Array

SEEDED = 8  # Queries at a time.


def new_scores() -> Array:
    """Scratch: a row for each query, and one for minima."""
    return np.empty((SEEDED + 1, RUN * LANES), np.float32)


@intrinsic
def _due(_: Any, scores: Any, block: Any, probe: Any, least: Any, most: Any) -> Any:
    """A bit for each row of a block that scores from `least` to below `most`, and is within the probe's bound."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, LANES)
        scores, rates = simd.load(args[0], simd.reals), simd.load(simd.at(args[1], RATE, LINE), simd.reals)
        inside = b.and_(
            *(b.fcmp_ordered(sign, scores, simd.splat(end)) for sign, end in zip((">=", "<"), args[3:], strict=True))
        )
        return simd.bits(b.and_(inside, within_bound(simd, args[2], scores, rates)))

    return types.int64(types.int64, types.int64, types.int64, types.float32, types.float32), emit


@intrinsic
def _lower(_: Any, minima: Any, first: Any, second: Any) -> Any:
    """Write the lesser of two blocks of scores."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        simd = Simd(b, LANES)
        simd.store(args[0], simd.pick("<", simd.load(args[1], simd.reals), simd.load(args[2], simd.reals)))

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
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
        target, source = address(minima) + line * LINE, address(scores) + line * LINE
        _lower(target, source, source)
        for block in range(line + lines, blocks, lines):
            _lower(target, target, address(scores) + block * LINE)
    low, high = np.float32(-math.inf), np.float32(math.inf)
    for pivot in minima[: lines * LANES]:
        if lines == 1 or low < pivot < high:  # For one line, counting costs less than a mispredicted branch.
            below = 0
            for line in range(lines):
                below += _count_below(address(minima) + line * LINE, pivot)
            high = min(high, pivot if below >= wanted else high)
            low = max(low, low if below >= wanted else pivot)
    return high


@compiled
def seed(search: Search, walk: Walk, links: Links, block: int, queries: Array, scores: Array) -> int:
    """Scan one run of blocks for at most SEEDED queries, and return the block after it."""
    blocks, after = load_run(walk, links, block, RUN)
    run_tile(search, walk, links, blocks, queries, address(scores))
    first_lanes = filled_lanes(links, block)
    for n in range(len(queries)):
        q, own = queries[n], scores[n]
        probe, wanted, least = walk.probes + q * walk.probe_bytes, search.asks[q].k + 1, np.float32(-math.inf)
        for lane in range(LANES):
            own[lane] = own[lane] if first_lanes >> lane & 1 else np.float32(math.inf)
        while least < math.inf:
            most = np.float32(math.inf)
            if search.bounds[q] == math.inf and wanted < blocks * LANES:
                most = max(_cut(own, blocks, wanted, scores[SEEDED]), least)
            set_bound(probe, search.bounds[q])
            count = 0
            for b in range(blocks):
                bits = _due(address(own) + b * LINE, walk.addresses[b], probe, least, most)
                count = propose(search, walk.pairs, count, q, links.rows[walk.blocks[b]], bits)
            refine(search, walk.pairs, count)
            least, wanted = most, 3 * wanted
    return after
