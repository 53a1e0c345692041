"""Sums of products of 8-bit codes: the only part of the dot-product screen that differs by CPU.

A 32-bit lane holds 4 codes of one row. Codes lie in [-LIMIT, LIMIT] and their squares sum to at most SUM_MAX, the
greatest value of an accumulator, so by Cauchy-Schwarz every dot product fits in one. Partial sums may wrap, which is
harmless in modular arithmetic. A row is stored as code + LIMIT, an unsigned byte, and each sum starts at
-LIMIT × (the sum of the query's codes) to undo that. AVX2's vpmaddubsw would saturate, but a pair is at most
2 × 180 × 90 = 32,400.
"""

from llvmlite import ir
from numba import config
from numba.core import codegen

from nearflow.index.machine.native import I8, call_named
from nearflow.index.machine.simd import Simd

# What Numba compiles for, and keys its cache on. NUMBA_CPU_FEATURES overrides the host's.
_OVERRIDE = vars(config)["CPU_FEATURES"]
_FEATURES = (codegen.get_host_cpu_features() if _OVERRIDE is None else _OVERRIDE).split(",")
ISA = "vnni" if "+avx512vnni" in _FEATURES else "avx2" if "+avx2" in _FEATURES else "portable"

# The rows in a register, and the queries that a tile keeps sums for at once, two registers each.
REGISTER, HEIGHT, LIMIT, SUM_MAX = {
    "vnni": (16, 8, 127, 2**31 - 1),
    "avx2": (8, 4, 90, 2**15 - 1),
    "portable": (4, 4, 90, 2**15 - 1),
}[ISA]

_SHORTS, _BYTES = ir.VectorType(ir.IntType(16), 2 * REGISTER), ir.VectorType(I8, 4 * REGISTER)


def accumulate(simd: Simd, total: ir.Value, row: ir.Value, query: ir.Value) -> ir.Value:
    """Add to each lane its 4 products of a row's unsigned and the query's signed bytes."""
    b = simd.builder
    if ISA == "vnni":
        return call_named(b, "llvm.x86.avx512.vpdpbusd.512", simd.ints, total, row, query)
    if ISA == "avx2":
        pairs = call_named(b, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, b.bitcast(row, _BYTES), b.bitcast(query, _BYTES))
    else:
        row, query, eight = b.bitcast(row, _SHORTS), b.bitcast(query, _SHORTS), _SHORTS(8)
        low = b.mul(b.and_(row, _SHORTS(255)), b.ashr(b.shl(query, eight), eight))
        pairs = b.add(low, b.mul(b.lshr(row, eight), b.ashr(query, eight)))
    return b.bitcast(b.add(b.bitcast(total, _SHORTS), pairs), simd.ints)


def finish(simd: Simd, total: ir.Value) -> ir.Value:
    """The dot products as floats. Without VNNI a lane is two 16-bit sums, which are added modulo 2¹⁶."""
    b = simd.builder
    if ISA != "vnni":
        total = b.ashr(b.add(total, b.shl(total, simd.ints(16))), simd.ints(16))
    return b.sitofp(total, simd.reals)


def widened(simd: Simd, products: ir.Value) -> ir.Value:
    """What one `accumulate` added to zeros, as 32-bit integers, for sums that SUM_MAX does not bound."""
    if ISA == "vnni":
        return products
    b, half = simd.builder, simd.ints(16)
    return b.add(b.ashr(b.shl(products, half), half), b.ashr(products, half))
