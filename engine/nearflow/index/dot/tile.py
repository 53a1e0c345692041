"""The dot-product screen's tile: the test of codes.py, for a few queries and a block of rows at once, in registers."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearflow.index.dot.codes import (
    AT_CODES,
    AT_GROWTH,
    AT_LENGTH,
    AT_LIMIT,
    AT_PLAY,
    AT_SCALE,
    AT_SHAPE,
    AT_START,
    BASE,
    GROWTH,
    PLAY,
    RATE,
    ROUNDING,
    ROW_TERMS,
    SCALE,
    SLOPE,
    SPARE,
)
from nearflow.index.dot.embedding import LINEAR, SQUARE, TANIMOTO
from nearflow.index.dot.products import HEIGHT, REGISTER, accumulate, finish
from nearflow.index.machine.compiling import inner
from nearflow.index.machine.native import I8, I32, I64, emit_prefetch, pointer
from nearflow.index.machine.simd import F32, Simd
from nearflow.index.searching.screen import LANES, RUN
from nearflow.index.searching.walk import AHEAD, LONGEST_RUN
from nearflow.metrics.arithmetic import emitted

LINE = 4 * LANES  # Bytes.
_HALF = HEIGHT // 2


@inner
def allowance(probe: int, bound: float) -> tuple[float, float]:
    """A query's spare and growth under a bound, rounded up."""
    terms = pointer(probe, np.float64)
    shape, shaped = terms[AT_SHAPE // 8], 0.0
    if shape == SQUARE:
        shaped = bound * bound
    elif shape == LINEAR:
        shaped = bound
    elif shape == TANIMOTO:
        shaped = min(bound, 1.5) / (2 - min(bound, 1.5))
    spare = terms[SPARE] + terms[SLOPE] * shaped
    spare += ROUNDING * abs(spare)
    return spare if spare < 1e30 else math.inf, terms[GROWTH] + (max(shaped, 0.0) if shape == TANIMOTO else 0.0)


@inner
def set_bound(probe: int, bound: float) -> None:
    spare, growth = allowance(probe, bound)
    pointer(probe + AT_LIMIT, np.float32)[0] = spare - pointer(probe + AT_LENGTH, np.float32)[0]
    pointer(probe + AT_GROWTH, np.float32)[0] = growth


def _word(simd: Simd, probe: ir.Value, offset: Any, kind: ir.Type = F32) -> ir.Value:
    return simd.splat(simd.load(simd.at(probe, offset), kind))


def _dots(simd: Simd, rows: ir.Value, ahead: ir.Value, lines: ir.Value, probes: list[ir.Value]) -> list[ir.Value]:
    """For each probe, the sums for two registers of rows. Meanwhile the same rows of the block ahead are fetched."""
    b = simd.builder

    def step(line: ir.Value, *totals: ir.Value) -> list[ir.Value]:
        for offset in range(0, 8 * REGISTER, 64):
            emit_prefetch(b, b.inttoptr(simd.at(simd.at(ahead, offset), line, LINE), I8.as_pointer()))
        here = simd.at(simd.at(rows, ROW_TERMS, LINE), line, LINE)
        codes = [simd.load(simd.at(here, half, 4 * REGISTER), simd.ints) for half in range(2)]
        words = [_word(simd, probe, simd.at(I64(AT_CODES), line, 4), I32) for probe in probes]
        return [accumulate(simd, total, codes[n % 2], words[n // 2]) for n, total in enumerate(totals)]

    return simd.loop(lines, [_word(simd, probe, AT_START, I32) for probe in probes for _ in range(2)], step)


def _score(simd: Simd, terms: list[ir.Value], probe: ir.Value, total: ir.Value) -> ir.Value:
    rest = simd.apply("fmuladd", _word(simd, probe, AT_PLAY), terms[PLAY], terms[BASE])
    dots = simd.builder.fmul(finish(simd, total), terms[SCALE])
    return simd.apply("fmuladd", _word(simd, probe, AT_SCALE), dots, rest)


def within_bound(simd: Simd, probe: ir.Value, score: ir.Value, rate: ir.Value) -> ir.Value:
    limit = simd.apply("fmuladd", _word(simd, probe, AT_GROWTH), rate, _word(simd, probe, AT_LIMIT))
    return simd.builder.fcmp_unordered("<=", score, limit)


@emitted
def _test(_: Any, rows: Any, asked: Any, outputs: Any, first: Any, height: Any) -> Any:
    """Test a run of blocks against `height` queries, a constant, from number `first` on."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        simd = Simd(b, REGISTER)
        blocks, count, lines, probe_start, probe_bytes, queries, passed, scores = (
            b.ptrtoint(value, I64) if value.type.is_pointer else value
            for group in args[:3]
            for value in cgutils.unpack_tuple(b, group)
        )
        numbers = [b.add(args[3], I64(n)) for n in range(height.literal_value)]
        probes = [simd.at(probe_start, simd.load(simd.at(queries, n, 8), I64), probe_bytes) for n in numbers]
        pieces = LANES // (2 * REGISTER)
        with cgutils.for_range(b, b.mul(count, I64(pieces))) as turn:
            block, lane = b.udiv(turn.index, I64(pieces)), b.mul(b.urem(turn.index, I64(pieces)), I64(2 * REGISTER))
            after = b.add(block, b.select(b.icmp_signed("<", lines, I64(40)), I64(AHEAD), I64(AHEAD // 2)))
            here, ahead = (simd.at(simd.load(simd.at(blocks, each, 8), I64), lane, 4) for each in (block, after))
            for offset in range(0, ROW_TERMS * LINE, 64):
                emit_prefetch(b, b.inttoptr(simd.at(ahead, offset), I8.as_pointer()))
            totals = _dots(simd, here, simd.at(ahead, ROW_TERMS, LINE), b.sub(lines, I64(ROW_TERMS)), probes)
            terms = [
                [simd.load(simd.at(here, term * LINE + half * 4 * REGISTER), simd.reals) for term in range(ROW_TERMS)]
                for half in range(2)
            ]
            with b.if_else(b.icmp_signed("==", scores, I64(0))) as (testing, scoring):
                with testing:
                    for i, (n, probe) in enumerate(zip(numbers, probes, strict=True)):
                        low, high = (
                            simd.bits(within_bound(simd, probe, _score(simd, half, probe, total), half[RATE]))
                            for half, total in zip(terms, totals[2 * i : 2 * i + 2], strict=True)
                        )
                        bits = b.trunc(b.or_(low, b.shl(high, I64(REGISTER))), ir.IntType(2 * REGISTER))
                        simd.store(simd.at(simd.at(passed, simd.at(block, n, RUN), 4), b.lshr(lane, I64(3))), bits)
                with scoring:
                    for i, total in enumerate(totals):
                        place = simd.at(
                            simd.at(lane, simd.at(block, numbers[i // 2], LONGEST_RUN), LANES), i % 2, REGISTER
                        )
                        simd.store(simd.at(scores, place, 4), _score(simd, terms[i % 2], probes[i // 2], total))

    return types.void(rows, asked, outputs, types.int64, height), emit


def tile(
    blocks: Any,
    block_count: int,
    lines: int,
    probes: int,
    probe_bytes: int,
    queries: Any,
    query_count: int,
    bounds: Any,
    scores: Any,
    passed: Any,
) -> None:
    """See screen.py. Given an address as params, it tests nothing and writes float32 scores[n, LONGEST_RUN, LANES]."""
    for n in range(query_count):
        set_bound(probes + queries[n] * probe_bytes, bounds[queries[n]])
    rows, asked, outputs, n = (blocks, block_count, lines), (probes, probe_bytes, queries), (passed, scores), 0
    while n + HEIGHT <= query_count:
        _test(rows, asked, outputs, n, HEIGHT)
        n += HEIGHT
    if n + _HALF <= query_count:
        _test(rows, asked, outputs, n, _HALF)
        n += _HALF
    for rest in range(n, query_count):
        _test(rows, asked, outputs, rest, 1)
