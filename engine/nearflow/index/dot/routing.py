"""Compares a point with all the cells of a space, sixteen at a time.

A table is float32 [group, line, cell of the group]. Its lines are the four below, then the leading coordinates of the
centres. A cell's rank for a point is their squared distance less the cell's lift; the nearest cell has the least.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import I64, address, int64
from nearflow.index.machine.simd import F32, Simd
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

GROUP = 16
_LINE = 4 * GROUP

# Upper bounds, over a cell's rows, on the squared distance from the centre, the spare and the rate; a typical spare.
RADIUS, MOST_SPARE, MOST_RATE, LIFT, CELL_TERMS = range(5)
VACANT = (0.0, -np.inf, 0.0, -np.inf)  # Never nearest, and always ruled out.


def new_table(terms: Array, centres: Array, positions: Array, groups: int) -> Array:
    lines = np.zeros((groups * GROUP, CELL_TERMS + centres.shape[1]), np.float32)
    lines[:, :CELL_TERMS] = VACANT
    lines[positions, :CELL_TERMS], lines[positions, CELL_TERMS:] = terms, centres
    return np.ascontiguousarray(lines.reshape(groups, GROUP, lines.shape[1]).transpose(0, 2, 1))


@emitted
def _gaps(_: Any, group: Any, lines: Any, body: Any, gaps: Any) -> Any:
    """Write the squared distances from a point to the centres of a group."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        simd = Simd(b, GROUP)
        centres, count = simd.at(args[0], CELL_TERMS, _LINE), b.sub(args[1], I64(CELL_TERMS))

        def add(line: ir.Value, total: ir.Value) -> ir.Value:
            gap = b.fsub(
                simd.load(simd.at(centres, line, _LINE), simd.reals),
                simd.splat(simd.load(simd.at(args[2], line, 4), F32)),
            )
            return simd.apply("fmuladd", gap, gap, total)

        fours = b.lshr(count, I64(2))  # Four sums at once hide the latency of each.
        sums = simd.loop(
            fours,
            [simd.reals(0)] * 4,
            lambda i, *sums: [add(simd.at(I64(n), i, 4), total) for n, total in enumerate(sums)],
        )
        total = b.fadd(b.fadd(*sums[:2]), b.fadd(*sums[2:]))
        rest = simd.loop(b.and_(count, I64(3)), [total], lambda i, total: [add(simd.at(i, fours, 4), total)])
        simd.store(args[3], rest[0])

    return types.void(types.int64, types.int64, types.int64, types.int64), emit


@emitted
def _least_rank(_: Any, table: Any, gaps: Any, groups: Any, stride: Any, lifted: Any) -> Any:
    """The position of the least rank, and that rank. `lifted` is 1, or 0 to leave lifts out (but not vacancies)."""
    result = types.Tuple([types.int32, types.float32])

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, GROUP)

        def step(i: ir.Value, least: ir.Value, where: ir.Value, here: ir.Value) -> list[ir.Value]:
            lifts = simd.load(simd.at(simd.at(args[0], LIFT, _LINE), i, args[3]), simd.reals)
            ranks = b.fsub(simd.load(simd.at(args[1], i, _LINE), simd.reals), b.fmul(lifts, simd.splat(args[4])))
            less = b.fcmp_ordered("<", ranks, least)  # 0 × the lift of a vacancy is NaN, which is never less.
            return [b.select(less, ranks, least), b.select(less, here, where), b.add(here, simd.ints(GROUP))]

        least, where, _ = simd.loop(args[2], [simd.reals(np.inf), simd.ints(0), simd.ints(list(range(GROUP)))], step)
        rank = simd.fold(least, lambda x, y: simd.pick("<", x, y))
        where = b.select(b.fcmp_ordered("==", least, simd.splat(rank)), where, simd.ints(2**31 - 1))
        first = simd.fold(where, lambda x, y: b.select(b.icmp_signed("<", x, y), x, y))
        return context.make_tuple(b, result, [first, rank])

    return result(types.int64, types.int64, types.int64, types.int64, types.float32), emit


@emitted
def reachable(_: Any, group: Any, gaps: Any, spare: Any, growth: Any, worst_rank: Any) -> Any:
    """A bit for each cell of a group that ranks below `worst_rank` and that the triangle inequality cannot rule out.

    With the squares g of the gap, r of the radius and s of the reach, √g <= √r + √s means g − r − s <= 2√(rs).
    """

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
        simd = Simd(b, GROUP)
        terms = [simd.load(simd.at(args[0], term, _LINE), simd.reals) for term in range(CELL_TERMS)]
        gaps, (spare, growth, worst_rank) = simd.load(args[1], simd.reals), map(simd.splat, args[2:])
        reach = simd.apply("fmuladd", growth, terms[MOST_RATE], b.fadd(spare, terms[MOST_SPARE]))
        excess = b.fsub(b.fmul(gaps, simd.reals(1 - 2.0**-9)), b.fadd(terms[RADIUS], reach))  # Gives way to rounding.
        excess = simd.pick(">", excess, simd.reals(0))
        near = b.fcmp_unordered("<=", b.fmul(excess, excess), b.fmul(b.fmul(terms[RADIUS], simd.reals(4)), reach))
        return simd.bits(b.and_(near, b.fcmp_ordered("<", b.fsub(gaps, terms[LIFT]), worst_rank)))

    return types.int64(types.int64, types.int64, types.float32, types.float32, types.float32), emit


@inner
def measure_gaps(table: Array, body: Array, gaps: Array) -> None:
    for group in range(len(table)):
        _gaps(address(table) + group * table.strides[0], table.shape[1], address(body), address(gaps) + group * _LINE)


@inner
def least_rank(table: Array, gaps: Array, lifted: float) -> tuple[int, float]:
    position, rank = _least_rank(address(table), address(gaps), len(table), table.strides[0], np.float32(lifted))
    return int64(position), rank


@compiled
def find_nearest(table: Array, spans: Array, bodies: Array, gaps: Array, positions: Array) -> None:
    """For each point, the position of the nearest centre among the groups `spans[i, 0] : spans[i, 1]`, if any."""
    for i in range(len(bodies)):
        own = table[spans[i, 0] : spans[i, 1]]
        measure_gaps(own, bodies[i], gaps)
        positions[i] = spans[i, 0] * GROUP + least_rank(own, gaps, 0.0)[0] if len(own) else -1


def nearest(table: Array, spans: Array, bodies: Array) -> Array:
    positions = np.empty(len(bodies), np.int64)
    find_nearest(table, spans, bodies, np.empty(len(table) * GROUP, np.float32), positions)
    return positions
