"""A second test for the rows that pass the tile, from codes of whole points, with no tail.

It reads a quarter of the bytes that the kernel would and leaves few rows for it, so the tile can do with a short body.
The test is that of codes.py, about the frame's centre. These codes are kept by row number, each row's in one piece.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearflow.index.dot.codes import (
    AT_CODES,
    AT_LENGTH,
    AT_PLAY,
    AT_SCALE,
    AT_SHAPE,
    AT_START,
    BASE,
    PLAY,
    POINT_TERMS,
    RATE,
    ROW_TERMS,
    SCALE,
    TAIL,
    Coding,
    aim,
    coding_for,
    sketch_one,
)
from nearflow.index.dot.products import REGISTER, accumulate, widened
from nearflow.index.dot.tile import allowance
from nearflow.index.machine.compiling import compiled
from nearflow.index.machine.native import CACHE_LINE, address, pointer, prefetch
from nearflow.index.machine.simd import Simd
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

_STEP = 4 * REGISTER  # Codes in a register.
_AHEAD_BYTES = 4096


def padded(dim: int) -> int:
    return -(-dim // CACHE_LINE) * CACHE_LINE


def sieve_coding(dim: int) -> Coding:
    return coding_for(dim, 2**31 - 1)


def code_bytes(dim: int, as_rows: bool) -> int:
    """The size of a row's codes, or of a query's probe. A sum reads on past a row, where the probe has zeros."""
    return 4 * ROW_TERMS + -(-dim // 4) * 4 if as_rows else AT_CODES + padded(dim)


@compiled
def encode(
    coding: Coding, wholes: Array, terms: Array, shape: int, as_rows: bool, codes: Array, scratch: Array
) -> None:
    """Fill a row of `codes` for each padded float32 point. `scratch` is two rows like these, the first of zeros."""
    for i in range(len(codes)):
        if as_rows:
            sketch_one(
                coding, wholes[i], scratch[0], 0.0, terms[i], address(scratch[1]), address(codes[i]), codes.shape[1]
            )
        else:
            probe = pointer(address(codes[i]), np.float64)
            for term in range(POINT_TERMS):
                probe[term] = terms[i, term]
            probe[TAIL], probe[AT_SHAPE // 8] = 0.0, shape
            aim(coding, wholes[i], scratch[0], address(codes[i]))


@emitted
def _dot(_: Any, row: Any, probe: Any, steps: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, REGISTER)

        def step(i: ir.Value, total: ir.Value) -> list[ir.Value]:
            row, query = (simd.load(simd.at(start, i, _STEP), simd.ints) for start in args[:2])
            return [b.add(total, widened(simd, accumulate(simd, simd.ints(0), row, query)))]

        return simd.fold(simd.loop(args[2], [simd.ints(0)], step)[0], b.add)

    return types.int32(types.int64, types.int64, types.int64), emit


def sift(rows: int, row_bytes: int, probes: int, probe_bytes: int, bounds: Any, pairs: Any, count: int) -> int:
    """See `refine.Sieve`."""
    ahead, left = _AHEAD_BYTES // row_bytes + 1, 0
    for i in range(-ahead, count):
        if i + ahead < count:
            for offset in range(0, min(row_bytes + CACHE_LINE - 4, _AHEAD_BYTES), CACHE_LINE):
                prefetch(rows + pairs[2 * (i + ahead) + 1] * row_bytes + offset)
        if i >= 0:
            q, row = pairs[2 * i], pairs[2 * i + 1]
            probe, codes = probes + q * probe_bytes, rows + row * row_bytes
            own, terms = pointer(probe, np.float32), pointer(codes, np.float32)
            total = _dot(codes + 4 * ROW_TERMS, probe + AT_CODES, (probe_bytes - AT_CODES) // _STEP)
            dot = np.int32(total + pointer(probe + AT_START, np.int32)[0])
            score = (
                terms[BASE] + own[AT_PLAY // 4] * terms[PLAY] + own[AT_SCALE // 4] * (terms[SCALE] * np.float32(dot))
            )
            spare, growth = allowance(probe, bounds[q])
            pairs[2 * left], pairs[2 * left + 1] = q, row
            left += not score > spare - own[AT_LENGTH // 4] + growth * terms[RATE]
    return left
