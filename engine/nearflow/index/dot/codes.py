"""Turns a point into 8-bit codes relative to a centre, with all that is needed to certify a bound from them.

Take the offsets q and x of a query and a row from the same centre. Each has a body, coded as scale × codes with an
error of length e, and a tail of length t that has no codes. For any λ > 0, Cauchy-Schwarz gives

    q·x  <=  scale(q) scale(x) codes(q)·codes(x) + play(q) play(x),     play² = t² + (λ + 1) e² + ‖body‖² / λ.

A row can matter only if ‖q − x‖² <= spare(q) + spare(x) + growth(q) rate(x) (embedding.py), and so only if

    ‖x‖² − spare(x) − 2 (the bound on q·x)  <=  spare(q) − ‖q‖² + growth(q) rate(x).

The left side is the row's score. All this is done in float32, where the errors come to less than half of
(6e-5 + 2e-8 × width) × (‖q‖² + ‖x‖²), and each squared length gives way by that share.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nearflow.index.dot.products import LIMIT, SUM_MAX
from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import I8, address, pointer
from nearflow.index.machine.simd import Simd
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

CHUNK = 16  # A point's body is padded with zeros to a multiple of this.

# A row's sketch is these float32 words, then its codes.
BASE, SCALE, PLAY, RATE, ROW_TERMS = range(5)

# A probe is four float64, the columns of `Points.terms`, then six 32-bit words at these byte offsets, then codes.
TAIL, SPARE, SLOPE, GROWTH, POINT_TERMS = range(5)
AT_SCALE, AT_PLAY, AT_LENGTH, AT_START, AT_LIMIT, AT_GROWTH = range(32, 56, 4)
AT_SHAPE, AT_CODES = 56, 64

ROUNDING = 1e-6  # More than a few roundings to float32.


class Points(NamedTuple):
    """Vectors in a screen's coordinates.

    TAIL is the squared length beyond the body. A row has its spare in SPARE and its rate in SLOPE. A query with the
    bound t has spare = SPARE + SLOPE × f(t) and growth = GROWTH + f(t), where its embedding's shape gives f.
    """

    bodies: Array  # float32
    terms: Array  # float64
    fine: Array  # uint8: the sieve's codes or probes, if it has one.


class Coding(NamedTuple):
    shrink: float  # What is left of a squared length after it gives way.
    balance: float  # λ
    longest: float  # Once rounded, codes this long have squares that sum to at most an accumulator's greatest value.
    modulus: int  # Of an accumulator.


def coding_for(width: int, sum_max: int = SUM_MAX) -> Coding:
    longest = math.sqrt(sum_max) * 0.999 - math.sqrt(width) / 2
    usual_error = max(min(0.002 * width**0.3, 0.008), math.sqrt(width / 12) / longest)
    return Coding(1 - 6e-5 - 2e-8 * width, 1 / usual_error, longest, 2 * sum_max + 2)


@emitted
def _measure(_: Any, body: Any, centre: Any, chunks: Any) -> Any:
    """The squared length and the greatest magnitude of body − centre."""
    result = types.UniTuple(types.float32, 2)

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, CHUNK)

        def step(i: ir.Value, squares: ir.Value, peak: ir.Value) -> list[ir.Value]:
            offset = b.fsub(*(simd.load(simd.at(each, i, 4 * CHUNK), simd.reals) for each in args[:2]))
            return [simd.apply("fmuladd", offset, offset, squares), simd.pick(">", simd.apply("fabs", offset), peak)]

        squares, peak = simd.loop(args[2], [simd.reals(0)] * 2, step)
        folded = [simd.fold(squares, b.fadd), simd.fold(peak, lambda x, y: simd.pick(">", x, y))]
        return context.make_tuple(b, result, folded)

    return result(types.int64, types.int64, types.int64), emit


@emitted
def _round(_: Any, body: Any, centre: Any, chunks: Any, scale: Any, codes: Any) -> Any:
    """Write the codes of body − centre. Returns their squared error and their sum."""
    result = types.Tuple([types.float32, types.int32])

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, CHUNK)
        inverse, minus = simd.splat(b.fdiv(args[3].type(1), args[3])), simd.splat(b.fneg(args[3]))
        # Adding 1.5 × 2²³ rounds to an integer, and leaves it in the low bits.
        magic, magic_bits = simd.reals(1.5 * 2**23), simd.ints(0x4B400000)

        def step(i: ir.Value, errors: ir.Value, total: ir.Value) -> list[ir.Value]:
            offset = b.fsub(*(simd.load(simd.at(each, i, 4 * CHUNK), simd.reals) for each in args[:2]))
            lifted = simd.apply("fmuladd", offset, inverse, magic)
            codes = b.sub(b.bitcast(lifted, simd.ints), magic_bits)
            simd.store(simd.at(args[4], i, CHUNK), b.trunc(codes, ir.VectorType(I8, CHUNK)))
            error = simd.apply("fmuladd", b.fsub(lifted, magic), minus, offset)
            return [simd.apply("fmuladd", error, error, errors), b.add(total, codes)]

        errors, total = simd.loop(args[2], [simd.reals(0), simd.ints(0)], step)
        return context.make_tuple(b, result, [simd.fold(errors, b.fadd), simd.fold(total, b.add)])

    return result(types.int64, types.int64, types.int64, types.float32, types.int64), emit


@inner
def _encode(coding: Coding, body: Array, centre: Array, tail: float, codes: int) -> tuple[float, float, float, int]:
    """Write signed codes. Returns the scale, the play, the squared length after it gives way, and the codes' sum."""
    chunks = len(body) // CHUNK
    squares, peak = _measure(address(body), address(centre), chunks)
    scale = np.float32(max(peak * (1 / LIMIT), math.sqrt(squares) / coding.longest, 1e-17))
    errors, total = _round(address(body), address(centre), chunks, scale, codes)
    play = math.sqrt(np.float32(tail + (coding.balance + 1) * errors + squares / coding.balance))
    return float(scale), play, coding.shrink * (squares + tail), total


@inner
def aim(coding: Coding, body: Array, centre: Array, probe: int) -> None:
    """Code a query relative to a centre, in its probe."""
    scale, play, length, total = _encode(coding, body, centre, pointer(probe, np.float64)[TAIL], probe + AT_CODES)
    pointer(probe + AT_SCALE, np.float32)[0] = -2 * scale
    pointer(probe + AT_PLAY, np.float32)[0] = -2 * play
    pointer(probe + AT_LENGTH, np.float32)[0] = length
    pointer(probe + AT_START, np.uint32)[0] = (-LIMIT * total) & (coding.modulus - 1)


@inner
def sketch_one(
    coding: Coding, body: Array, centre: Array, tail: float, terms: Array, scratch: int, target: int, size: int
) -> None:
    """Write a row's sketch of `size` bytes."""
    scale, play, length, _ = _encode(coding, body, centre, tail, scratch)
    reals, stored = pointer(target, np.float32), pointer(target + 4 * ROW_TERMS, np.uint8)
    reals[BASE], reals[SCALE], reals[PLAY], reals[RATE] = length - terms[SPARE], scale, play, terms[SLOPE]
    for j in range(size - 4 * ROW_TERMS):
        stored[j] = pointer(scratch, np.int8)[j] + LIMIT


@compiled
def sketch(coding: Coding, points: Points, centres: Array, cells: Array, scratch: Array, words: Array) -> None:
    """Fill a row of `words` for each point, relative to the centre of its cell."""
    for i in range(len(cells)):
        body, terms, size = points.bodies[i], points.terms[i], 4 * words.shape[1]
        sketch_one(coding, body, centres[cells[i]], terms[TAIL], terms, address(scratch), address(words[i]), size)


def new_probes(points: Points, shape: int) -> Array:
    """Room for each query's codes, after what does not depend on a centre."""
    probes = np.empty((len(points.terms), (AT_CODES + points.bodies.shape[1]) // 8))
    probes[:, :POINT_TERMS], probes[:, AT_SHAPE // 8] = points.terms, shape
    return probes
