"""The tile of every screen that keeps a tally over 64-bit words and then compares it with a reach.

A row's sketch is a float64 term, its float64 radius, then its words. A probe is a term, then its words. The reach of a
pair is the lesser of the query's bound and the row's radius. A `Tally` says what to add up and what that rules out.
"""

import functools
import inspect
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearflow.index.machine.compiling import address_of
from nearflow.index.machine.native import I32, I64
from nearflow.index.machine.registers import F64, HOST_BITS, Register
from nearflow.index.searching.screen import LANES, RUN, TILE_SIGNATURE
from nearflow.metrics.arithmetic import emitted
from nearflow.vectors import Array

SLACK = 1e-9  # Far above the relative error of a float64 sum of 65,536 terms, in a kernel or here.
_HEADER = 2
_PARTS = 4  # Registers of rows that are tallied side by side.
_TALLIES: dict[str, type["Tally"]] = {}


@dataclass(frozen=True)
class Pair:
    """One query and a register of rows, as float64 lanes."""

    query_term: Register
    row_term: Register
    reach: Register
    params: Sequence[Register]


class Tally(ABC):
    """Emits the code of one tile."""

    params = 0
    probe_words = 1  # For each word of a row.
    height = 4  # Queries at once, given 32 registers.

    def __init_subclass__(cls) -> None:
        _TALLIES[cls.__name__] = cls

    @abstractmethod
    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        """The total, which starts as zero bits, after one more word. What depends only on `pair` is hoisted."""

    @abstractmethod
    def rules_out(self, total: Register, pair: Pair) -> Register:
        """A truth value for each row."""


def sketches(words: Array, terms: Array | float, radii: Array | None) -> Array:
    return _headed(words, [terms, np.inf if radii is None else radii])


def probes(words: Array, terms: Array | float) -> Array:
    return _headed(words, [terms])


def _headed(words: Array, header: list[Array | float]) -> Array:
    """The header's float64 columns, then the bytes of each row of `words`, padded with zeros."""
    start, octets = 8 * len(header), np.ascontiguousarray(words).view(np.uint8)
    matrix = np.zeros((len(words), len(header) + -(-octets.shape[1] // 8)), np.uint64)
    matrix.view(np.uint8)[:, start : start + octets.shape[1]] = octets
    for column, values in enumerate(header):
        matrix.view(np.float64)[:, column] = values
    return matrix


@functools.cache
def tile_of(tally: type[Tally], bits: int = HOST_BITS) -> int:
    """The address of a tally's tile for registers of this many bits."""
    name = tally.__name__

    def tile(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any, j: Any) -> None:
        _tile(name, bits, (a, b, c, d, e, f, g, h, i, j))

    tile.__name__ = f"{name}_{bits}_{zlib.crc32(Path(inspect.getfile(tally)).read_bytes()):08x}"
    return address_of(tile, TILE_SIGNATURE)


@emitted
def _tile(_: Any, name: Any, bits: Any, arguments: Any) -> Any:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> None:
        tally = _TALLIES[name.literal_value]()
        _Tile(builder, tally, bits.literal_value // 64, *cgutils.unpack_tuple(builder, args[2])).emit()

    return types.void(name, bits, arguments), emit


@dataclass
class _Tile:
    builder: ir.IRBuilder
    tally: Tally
    lanes: int  # Rows in a register.
    blocks: ir.Value
    block_count: ir.Value
    lines: ir.Value
    probes: ir.Value
    probe_bytes: ir.Value
    queries: ir.Value
    query_count: ir.Value
    bounds: ir.Value
    params: ir.Value
    passed: ir.Value

    def emit(self) -> None:
        """All queries pass over a block while it is in the nearest cache."""
        b, height = self.builder, self.tally.height if self.lanes == 8 else -(-self.tally.height // 2)
        grouped = b.sub(self.query_count, b.urem(self.query_count, I64(height)))
        with cgutils.for_range(b, self.block_count) as block:
            with cgutils.for_range_slice(b, I64(0), grouped, I64(height)) as (first, _):
                self._test(block.index, [b.add(first, I64(n)) for n in range(height)])
            if height > 1:
                with cgutils.for_range_slice(b, grouped, self.query_count, I64(1)) as (single, _):
                    self._test(block.index, [single])

    def _test(self, block: ir.Value, numbers: list[ir.Value]) -> None:
        b, span = self.builder, _PARTS * self.lanes
        words = b.inttoptr(self._at(self.blocks, block), I64.as_pointer())
        queries = [self._at(self.queries, number) for number in numbers]
        masks = [cgutils.alloca_once_value(b, I32(0)) for _ in numbers]
        with cgutils.for_range_slice(b, I64(0), I64(LANES), I64(span)) as (lane, _):
            for mask, parts in zip(masks, self._tally(b.gep(words, [lane]), queries), strict=True):
                for part, ruled_out in enumerate(parts):
                    shift = b.trunc(b.add(lane, I64(part * self.lanes)), I32)
                    bits = b.zext(b.bitcast(ruled_out.value, ir.IntType(self.lanes)), I32)
                    b.store(b.or_(b.load(mask), b.shl(bits, shift)), mask)
        for number, mask in zip(numbers, masks, strict=True):
            b.store(b.not_(b.load(mask)), b.gep(self.passed, [b.add(b.mul(number, I64(RUN)), block)]))

    def _tally(self, words: ir.Value, queries: list[ir.Value]) -> list[list[Register]]:
        """What is ruled out, by query and register of rows."""
        b, tally = self.builder, self.tally
        probes = [b.inttoptr(b.add(self.probes, b.mul(q, self.probe_bytes)), I64.as_pointer()) for q in queries]
        pairs = [self._pairs(words, probe, q) for probe, q in zip(probes, queries, strict=True)]
        zero = ir.VectorType(I64, self.lanes)(None)
        totals = [[cgutils.alloca_once_value(b, zero) for _ in range(_PARTS)] for _ in queries]
        with cgutils.for_range(b, b.sub(self.lines, I64(_HEADER))) as loop:
            line = self._line(words, b.add(loop.index, I64(_HEADER)))
            first = b.mul(loop.index, I64(tally.probe_words))
            for probe, its_pairs, its_totals in zip(probes, pairs, totals, strict=True):
                asked = [self._splat(probe, b.add(first, I64(1 + n))) for n in range(tally.probe_words)]
                for word, pair, total in zip(line, its_pairs, its_totals, strict=True):
                    b.store(tally.step(Register(b, b.load(total)), word, asked, pair).view(I64).value, total)
        return [
            [tally.rules_out(Register(b, b.load(total)), pair) for total, pair in zip(*both, strict=True)]
            for both in zip(totals, pairs, strict=True)
        ]

    def _pairs(self, words: ir.Value, probe: ir.Value, query: ir.Value) -> list[Pair]:
        params = [self._splat(self.params, I64(n)) for n in range(self.tally.params)]
        query_term, bound = self._splat(probe, I64(0)).view(F64), self._splat(self.bounds, query)
        return [
            Pair(query_term, term.view(F64), radius.view(F64).at_most(bound), params)
            for term, radius in zip(self._line(words, I64(0)), self._line(words, I64(1)), strict=True)
        ]

    def _line(self, words: ir.Value, index: ir.Value) -> list[Register]:
        b = self.builder
        line = b.bitcast(b.gep(words, [b.mul(index, I64(LANES))]), ir.VectorType(I64, self.lanes).as_pointer())
        return [Register(b, b.load(b.gep(line, [I64(part)]), align=8)) for part in range(_PARTS)]

    def _at(self, pointer: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.gep(pointer, [index]))

    def _splat(self, pointer: ir.Value, index: ir.Value) -> Register:
        return Register.filled(self.builder, self._at(pointer, index), self.lanes)
