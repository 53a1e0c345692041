"""The screen for manhattan, chebyshev and minkowski: gaps between one-byte codes.

Each value is placed on a grid of 256 levels, with one step for all columns. Clipping to the grid never widens a gap,
and rounding moves a value by an amount that is known, so the gaps between codes, less the rounding, bound the distance
from below for any data. A grid that fits badly only lets more rows through.
"""

import math
from collections.abc import Sequence

import numpy as np

from nearflow.index.machine.compiling import summing
from nearflow.index.machine.native import I8, I32, I64
from nearflow.index.machine.registers import F32, HOST_BITS, Register
from nearflow.index.tallied import tallies
from nearflow.index.tallied.tallies import SLACK, Pair, Tally
from nearflow.vectors import Array, Vectors

_TOP = 255
_SAMPLE_ROWS = 512
_HIGHEST_ORDER = 64  # Past this, chebyshev's bound, which holds for every order, is as tight.
_ONE = 127 << 23  # The bits of 1.0 as a float32.


def _reach(pair: Pair) -> Register:
    """In steps of the grid. The constant covers the float64 rounding of 65,536 places on it."""
    return pair.reach.times_plus(pair.params[0], 1e-6)


class _Sum(Tally):
    """Terms are the sums of the rounding errors."""

    params = 1

    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        return total + word.byte_gap_sums(probe[0])

    def rules_out(self, total: Register, pair: Pair) -> Register:
        return total.count() > _reach(pair) + pair.query_term + pair.row_term


class _Widest(Tally):
    """Terms are the greatest rounding errors."""

    params = 1

    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        return total.view(I8).at_least(word.byte_gaps(probe[0]))

    def rules_out(self, total: Register, pair: Pair) -> Register:
        for shift in 32, 16, 8:
            total = total.view(I8).at_least((total >> shift).view(I8)).view(I64)
        return (total & _TOP).count() > _reach(pair) + pair.query_term + pair.row_term


class _Powers(Tally):
    """Sums (gap / reach)ᵖ in float32, each gap shortened by the row's greatest rounding error. Queries are not rounded.

    Read as an integer, a float32 is a logarithm that is never too high, and an integer read as a float32 is an
    exponential that is at most 6.15% too high. Rounding adds under 0.5%, so a sum above 1.07 is truly above 1.
    """

    params = 2
    probe_words = 4
    height = 1

    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        inverse = pair.reach.like(1.0) / _reach(pair).at_least(1e-6)
        shortening = _twice((pair.row_term + 1e-4) * inverse * -1.0)  # 1e-4 covers float32's rounding of the query.
        p, offset = _twice(pair.params[1]), _twice((pair.params[1] - 1.0) * -float(_ONE))
        total = total.view(F32)
        for byte, places in enumerate(probe):
            codes = (word.view(I32) >> 8 * byte & _TOP).convert("sitofp", F32)
            share = abs(codes - places.view(F32)).times_plus(_twice(inverse), shortening)
            exponent = share.view(I32).convert("sitofp", F32).times_plus(p, offset)
            power = exponent.at_least(2.0**23).at_most(_ONE + 2.0**23).convert("fptosi", I32).view(F32)
            total = (share > 2.0**-100).choose(total + power, total)
        return total

    def rules_out(self, total: Register, pair: Pair) -> Register:
        halves, lanes = total.view(F32), 2 * total.value.type.count
        return halves.shuffle([*range(0, lanes, 2)]) + halves.shuffle([*range(1, lanes, 2)]) > 1.07


def _twice(values: Register) -> Register:
    """A float32 for each half of each row's word."""
    return values.convert("fptrunc", F32).shuffle([lane // 2 for lane in range(2 * values.value.type.count)])


class GapScreen:
    def __init__(self, p: float, sample: Vectors, bits: int = HOST_BITS) -> None:
        self._tally = _Sum if p == 1 else _Widest if p > _HIGHEST_ORDER else _Powers
        rows = _thinned(sample)
        self._origin, self._step = _grid(rows)
        self._clipped = self._clipping(rows)
        self.tile = tallies.tile_of(self._tally, bits)
        self.params = np.array([(1 + SLACK) / self._step, p])

    def sketch(self, vectors: Vectors, radii: Array | None) -> Array:
        return tallies.sketches(*self._coded(vectors), radii)

    def probe(self, vectors: Vectors) -> Array:
        if self._tally is not _Powers:
            return tallies.probes(*self._coded(vectors))
        places = np.zeros((len(vectors), -(-len(self._origin) // 8) * 8), np.float32)
        places[:, : len(self._origin)] = self._places(np.asarray(vectors)).clip(0, _TOP)
        # The tile takes byte n of both halves of a word at once.
        return tallies.probes(places.reshape(len(places), -1, 2, 4).swapaxes(2, 3).reshape(places.shape), 0.0)

    def suits(self, sample: Vectors) -> bool:
        rows = _thinned(sample)
        return _grid(rows)[1] > self._step / 3 and self._clipping(rows) <= 2 * self._clipped + 0.02

    def _coded(self, vectors: Vectors) -> tuple[Array, Array]:
        rows = np.ascontiguousarray(vectors)
        codes, sums, peaks = np.empty(rows.shape, np.uint8), np.empty(len(rows)), np.empty(len(rows))
        _round(rows, self._origin, 1 / self._step, codes, sums, peaks)
        return codes, sums if self._tally is _Sum else peaks

    def _places(self, rows: Array) -> Array:
        with np.errstate(over="ignore"):
            places: Array = (rows - self._origin) * (1 / self._step)
        return places

    def _clipping(self, rows: Array) -> float:
        """The share of values that lie off the grid."""
        return float(np.mean(np.abs(self._places(rows) - _TOP / 2) > _TOP / 2 + 1))


def _thinned(sample: Vectors) -> Array:
    """Some of the rows, clipped so that the difference of any two values is finite."""
    return np.asarray(sample)[:: len(sample) // _SAMPLE_ROWS + 1].astype(np.float64).clip(-1e300, 1e300)


def _grid(rows: Array) -> tuple[Array, float]:
    """Each column's level 0, and the step. Outliers stay off the grid; whole numbers that fit it are not rounded."""
    ordered, trim = np.sort(rows, axis=0), len(rows) // 100
    low, high, inner_low, inner_high = ordered[0], ordered[-1], ordered[trim], ordered[-1 - trim]
    if np.any(inner_high > inner_low):
        margin = (inner_high - inner_low).max() / 4
        low, high = np.maximum(low, inner_low - margin), np.minimum(high, inner_high + margin)
    step = max(float((high - low).max()) / _TOP, 1e-300)
    binary_step = 2.0 ** math.ceil(math.log2(step))
    if not np.fmod(rows[:16], binary_step).any():
        origin = (low + high) / 2 - binary_step * _TOP / 2
        return origin - np.mod(origin, binary_step), binary_step
    return (low + high) / 2 - step * _TOP / 2, step


@summing
def _round(rows: Array, origin: Array, scale: float, codes: Array, sums: Array, peaks: Array) -> None:
    for i in range(len(rows)):
        total, peak = 0.0, 0
        for j in range(rows.shape[1]):
            place = min(max((rows[i, j] - origin[j]) * scale, 0.0), float(_TOP))
            code = np.rint(place)
            codes[i, j] = np.int32(code)
            total += abs(place - code)
            peak = max(peak, int(np.int32(np.ceil(abs(place - code) * 1024))))  # An integer maximum runs in SIMD lanes.
        sums[i], peaks[i] = total, peak / 1024
