"""Emits LLVM vector code. LLVM splits a vector into as many registers as the CPU needs, so this runs anywhere."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nearflow.index.machine.native import I32, I64, call_named

F32 = ir.FloatType()


class Simd:
    """An IR builder's vector operations, on `lanes` values at a time. Addresses are 64-bit integers."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes
        self.reals, self.ints = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)

    def at(self, address: ir.Value, index: Any, stride: Any = 1) -> ir.Value:
        """address + index × stride"""
        index, stride = (I64(value) if isinstance(value, int) else value for value in (index, stride))
        return self.builder.add(address, self.builder.mul(index, stride))

    def load(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, address: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def splat(self, value: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(value.type, self.lanes)(None), value, I32(0))
        return self.builder.shuffle_vector(first, first, self.ints(None))

    def apply(self, name: str, *args: ir.Value) -> ir.Value:
        """One of LLVM's functions of float32, such as fmuladd, in each lane."""
        return call_named(self.builder, f"llvm.{name}.v{self.lanes}f32", self.reals, *args)

    def pick(self, relation: str, x: ir.Value, y: ir.Value) -> ir.Value:
        """The lesser ("<") or greater (">") in each lane."""
        return self.builder.select(self.builder.fcmp_ordered(relation, x, y), x, y)

    def fold(self, vector: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
        """Combine all lanes into one value."""
        count = self.lanes
        while count := count // 2:
            order = self.ints([lane ^ count for lane in range(self.lanes)])
            vector = combine(vector, self.builder.shuffle_vector(vector, vector, order))
        return self.builder.extract_element(vector, I32(0))

    def bits(self, flags: ir.Value) -> ir.Value:
        """A comparison's results as the low bits of an integer."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.lanes)), I64)

    def loop(self, count: ir.Value, start: list[ir.Value], step: Callable[..., list[ir.Value]]) -> list[ir.Value]:
        """Replace the values by `step(i, *values)` for each i below `count`."""
        builder = self.builder
        cells = [cgutils.alloca_once_value(builder, value) for value in start]
        with cgutils.for_range(builder, count) as turn:
            for cell, value in zip(cells, step(turn.index, *map(builder.load, cells)), strict=True):
                builder.store(value, cell)
        return [builder.load(cell) for cell in cells]
