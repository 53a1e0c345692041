"""SIMD registers with Python's operators, for writing tiles. Each operation emits LLVM code.

Integers are unsigned. Registers of 512 and 256 bits use one x86 instruction by name; all else, and everything at 128
bits, is portable.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core.registry import cpu_target

from nearflow.index.machine.native import I8, I32, I64, call_named

I16, F32, F64 = ir.IntType(16), ir.FloatType(), ir.DoubleType()

# What Numba compiles for and keys its cache on.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HOST_BITS = 512 if "+avx512bw" in _FEATURES else 256 if "+avx2" in _FEATURES else 128

_Operand: TypeAlias = "Register | float"


def _bits(element: ir.Type) -> int:
    return int(element.width) if isinstance(element, ir.IntType) else 32 if element == F32 else 64


@dataclass(frozen=True)
class Register:
    builder: ir.IRBuilder
    value: ir.Value

    @classmethod
    def filled(cls, builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> "Register":
        first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, I32(0))
        return cls(builder, builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None)))

    def __add__(self, other: _Operand) -> "Register":
        return self._apply("fadd" if self._real else "add", other)

    def __sub__(self, other: _Operand) -> "Register":
        return self._apply("fsub" if self._real else "sub", other)

    def __mul__(self, other: _Operand) -> "Register":
        return self._apply("fmul" if self._real else "mul", other)

    def __truediv__(self, other: _Operand) -> "Register":
        return self._apply("fdiv", other)

    def __and__(self, other: _Operand) -> "Register":
        return self._apply("and_", other)

    def __or__(self, other: _Operand) -> "Register":
        return self._apply("or_", other)

    def __xor__(self, other: _Operand) -> "Register":
        return self._apply("xor", other)

    def __rshift__(self, other: _Operand) -> "Register":
        return self._apply("lshr", other)

    def __gt__(self, other: _Operand) -> "Register":
        """False where either is NaN."""
        compare = self.builder.fcmp_ordered if self._real else self.builder.icmp_unsigned
        return self._of(compare(">", self.value, self.like(other).value))

    def __abs__(self) -> "Register":
        return self._named("fabs")

    def like(self, other: _Operand) -> "Register":
        return other if isinstance(other, Register) else self._of(self.value.type([other] * self.value.type.count))

    def choose(self, chosen: "Register", otherwise: _Operand) -> "Register":
        return self._of(self.builder.select(self.value, chosen.value, chosen.like(otherwise).value))

    def at_least(self, other: _Operand) -> "Register":
        return (self > other).choose(self, other)

    def at_most(self, other: _Operand) -> "Register":
        return (self.like(other) > self).choose(self, other)

    def times_plus(self, factor: _Operand, term: _Operand) -> "Register":
        return self._named("fmuladd", self.like(factor).value, self.like(term).value)

    def sqrt(self) -> "Register":
        return self._named("sqrt")

    def popcount(self) -> "Register":
        return self._named("ctpop")

    def view(self, element: ir.Type) -> "Register":
        """The same bits as lanes of another type."""
        return self._of(self.builder.bitcast(self.value, ir.VectorType(element, self._size // _bits(element))))

    def convert(self, instruction: str, element: ir.Type) -> "Register":
        return self._of(getattr(self.builder, instruction)(self.value, ir.VectorType(element, self.value.type.count)))

    def shuffle(self, lanes: list[int]) -> "Register":
        return self._of(self.builder.shuffle_vector(self.value, self.value, ir.VectorType(I32, len(lanes))(lanes)))

    def count(self) -> "Register":
        """64-bit integers below 2⁵² as float64, by writing them into the mantissa of 2⁵²."""
        return (self | 0x4330 << 48).view(F64) - 2.0**52

    def byte_gaps(self, other: "Register") -> "Register":
        x, y = self.view(I8), other.view(I8)
        return x.at_least(y) - x.at_most(y)

    def byte_gap_sums(self, other: "Register") -> "Register":
        """For each 64-bit lane, the sum of the gaps between its eight bytes and the other's."""
        if name := {512: "llvm.x86.avx512.psad.bw.512", 256: "llvm.x86.avx2.psad.bw"}.get(self._size):
            sums = ir.VectorType(I64, self._size // 64)
            return self._of(call_named(self.builder, name, sums, self.view(I8).value, other.view(I8).value))
        total = self.byte_gaps(other)
        for element in I16, I32, I64:
            total, half = total.view(element), element.width // 2
            total = (total & (1 << half) - 1) + (total >> half)
        return total

    @property
    def _real(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    @property
    def _size(self) -> int:
        return int(self.value.type.count) * _bits(self.value.type.element)

    def _of(self, value: ir.Value) -> "Register":
        return Register(self.builder, value)

    def _apply(self, instruction: str, other: _Operand) -> "Register":
        return self._of(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def _named(self, name: str, *more: Any) -> "Register":
        kind = self.value.type
        suffix = f"v{kind.count}{'f' if self._real else 'i'}{_bits(kind.element)}"
        return self._of(call_named(self.builder, f"llvm.{name}.{suffix}", kind, self.value, *more))
