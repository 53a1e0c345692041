"""Metrics that count positions: hamming and jaccard, and every formula on bits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nearflow.metrics.arithmetic import inlined, popcount, word_at
from nearflow.metrics.metric import TRUE_METRIC, BuiltIn
from nearflow.vectors import Array


@inlined
def hamming(a: Array, b: Array, params: Any) -> float:
    differ = 0
    for i in range(len(a)):
        differ += a[i] != b[i]
    return float(differ)


@inlined
def _unshared(common: int, in_a: int, in_b: int) -> float:
    """The share of the union that is not common, by one division: 3 of 10 is exactly 0.3."""
    return (in_a + in_b - 2 * common) / max(in_a + in_b - common, 1)


@inlined
def _shared(common: int, in_a: int, in_b: int) -> float:
    return common / (in_a + in_b - common) if in_a + in_b else 1.0


@inlined
def _counts(a: Array, b: Array) -> tuple[int, int, int]:
    """How many positions are non-zero in both, in a and in b."""
    common = in_a = in_b = 0
    for i in range(len(a)):
        x, y = a[i] != 0, b[i] != 0
        common, in_a, in_b = common + (x & y), in_a + x, in_b + y
    return common, in_a, in_b


@inlined
def jaccard(a: Array, b: Array, params: Any) -> float:
    return _unshared(*_counts(a, b))


@inlined
def jaccard_similarity(a: Array, b: Array, params: Any) -> float:
    return _shared(*_counts(a, b))


@inlined
def _bit_counts(a: Array, b: Array) -> tuple[int, int, int]:
    """How many bits are set in both, in a and in b."""
    common = in_a = in_b = 0
    for i in range(len(a) // 8):
        x, y = word_at(a, i), word_at(b, i)
        common, in_a, in_b = common + popcount(x & y), in_a + popcount(x), in_b + popcount(y)
    x = y = np.uint64(0)
    for i in range(len(a) // 8 * 8, len(a)):
        x, y = x << np.uint64(8) | np.uint64(a[i]), y << np.uint64(8) | np.uint64(b[i])
    return common + popcount(x & y), in_a + popcount(x), in_b + popcount(y)


@inlined
def hamming_of_bits(a: Array, b: Array, params: Any) -> float:
    common, in_a, in_b = _bit_counts(a, b)
    return float(in_a + in_b - 2 * common)


@inlined
def jaccard_of_bits(a: Array, b: Array, params: Any) -> float:
    return _unshared(*_bit_counts(a, b))


@inlined
def jaccard_similarity_of_bits(a: Array, b: Array, params: Any) -> float:
    return _shared(*_bit_counts(a, b))


@inlined
def cosine_of_bits(a: Array, b: Array, params: Any) -> float:
    return 1 - cosine_similarity_of_bits(a, b, params)


@inlined
def cosine_similarity_of_bits(a: Array, b: Array, params: Any) -> float:
    common, in_a, in_b = _bit_counts(a, b)
    return math.sqrt(common * common / (in_a * in_b))  # One division, so that equal ratios tie.


HAMMING = BuiltIn("hamming", hamming, TRUE_METRIC, ("dense", "sparse", "bits"), hamming_of_bits)
JACCARD = BuiltIn(
    "jaccard", jaccard, replace(TRUE_METRIC, zero_only_for_equals=False), ("dense", "sparse", "bits"), jaccard_of_bits
)
