"""The screens that count differing positions: every metric on bits, and dense jaccard and hamming.

Each of these metrics grows with H, the number of positions that differ, once the two sizes are known. Bit vectors with
few bits set, such as fingerprints, are folded by XOR into fewer words. That can only hide differences, so the count
over folded words bounds H from below.
"""

from collections.abc import Sequence

import numpy as np

from nearflow.index.machine.native import I8
from nearflow.index.machine.registers import HOST_BITS, Register
from nearflow.index.tallied import tallies
from nearflow.index.tallied.tallies import SLACK, Pair, Tally
from nearflow.vectors import Array, Kind, Vectors

_BITS_PER_DIFFERENCE = 7  # In folded words, for a typical pair. About one difference in eight is then hidden.
_SAMPLE_ROWS = 256


class _Hamming(Tally):
    """Terms are the numbers of bits set."""

    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        return total + (word ^ probe[0]).popcount()

    def rules_out(self, total: Register, pair: Pair) -> Register:
        return total.count() > pair.reach


class _Jaccard(_Hamming):
    def rules_out(self, total: Register, pair: Pair) -> Register:
        """The distance is 2H / (|a| + |b| + H)."""
        differing = total.count()
        return differing > (pair.query_term + pair.row_term + differing) * pair.reach.times_plus(0.5, SLACK)


class _Cosine(_Hamming):
    def rules_out(self, total: Register, pair: Pair) -> Register:
        """The similarity is (|a| + |b| − H) / 2√(|a||b|). Both sides are squared, to spare a root."""
        common = pair.query_term + pair.row_term - total.count()
        least = pair.reach.times_plus(-2.0, 2 - SLACK).at_least(0.0)
        return least * least * pair.query_term * pair.row_term > common * common


class _Unequal(_Hamming):
    def step(self, total: Register, word: Register, probe: Sequence[Register], pair: Pair) -> Register:
        return total + (word ^ probe[0]).view(I8).at_most(1).byte_gap_sums(word.like(0))


class BitScreen:
    """For bits, and for the non-zero positions of dense vectors."""

    def __init__(self, name: str, kind: Kind, sample: Vectors, bits: int = HOST_BITS) -> None:
        self._packed = kind == "bits"
        self._width = self._best_width(sample)
        self.tile = tallies.tile_of({"hamming": _Hamming, "cosine": _Cosine}.get(name, _Jaccard), bits)
        self.params = np.zeros(1)

    def sketch(self, vectors: Vectors, radii: Array | None) -> Array:
        return tallies.sketches(*self._folded(vectors), radii)

    def probe(self, vectors: Vectors) -> Array:
        return tallies.probes(*self._folded(vectors))

    def suits(self, sample: Vectors) -> bool:
        return self._width / 2.5 <= self._best_width(sample) <= 1.5 * self._width

    def _words(self, vectors: Vectors, multiple: int) -> Array:
        octets = np.asarray(vectors) if self._packed else np.packbits(np.asarray(vectors) != 0, axis=1)
        padded = np.zeros((len(octets), -(-octets.shape[1] // (8 * multiple)) * 8 * multiple), np.uint8)
        padded[:, : octets.shape[1]] = octets
        return padded.view(np.uint64)

    def _folded(self, vectors: Vectors) -> tuple[Array, Array]:
        words = self._words(vectors, self._width)
        folds = words.reshape(len(words), words.shape[1] // self._width, self._width)
        return np.bitwise_xor.reduce(folds, axis=1), np.bitwise_count(words).sum(axis=1)

    def _best_width(self, sample: Vectors) -> int:
        """In words. Pairs are taken from far apart in the sample, since rows that arrive together tend to be alike."""
        words = self._words(np.asarray(sample)[:: len(sample) // _SAMPLE_ROWS + 1], 1)
        differing = np.bitwise_count(words ^ np.roll(words, len(words) // 2, axis=0)).sum(axis=1).mean()
        return min(int(words.shape[1]), int(differing * _BITS_PER_DIFFERENCE / 64) + 1)


class SymbolScreen:
    """For dense hamming: a byte for each value, the same for equal values."""

    def __init__(self, sample: Vectors, bits: int = HOST_BITS) -> None:
        self.tile = tallies.tile_of(_Unequal, bits)
        self.params = np.zeros(1)

    def sketch(self, vectors: Vectors, radii: Array | None) -> Array:
        return tallies.sketches(_symbols(vectors), 0.0, radii)

    def probe(self, vectors: Vectors) -> Array:
        return tallies.probes(_symbols(vectors), 0.0)

    def suits(self, sample: Vectors) -> bool:
        return True


def _symbols(vectors: Vectors) -> Array:
    """Fibonacci hashing of the bits, which keeps small whole numbers apart. Adding 0 makes −0.0 equal to 0.0."""
    bits: Array = np.add(np.asarray(vectors), 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits >>= np.uint64(56)
    return bits.astype(np.uint8)
