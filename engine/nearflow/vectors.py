"""Many vectors in one value.

Dense vectors are a C-ordered (n, dim) matrix of float32 or float64, bits an (n, ceil(dim / 8)) matrix of
`numpy.packbits` rows, and sparse ones a `Sparse`. All three have `len` and take an array of row numbers as an index.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Kind: TypeAlias = Literal["dense", "sparse", "bits"]


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Where each of several runs starts when they are laid end to end, then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges `start : start + length`, end to end."""
    offsets = offsets_of(lengths)
    indices: Array = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return indices


@dataclass(frozen=True, slots=True)
class Sparse:
    """Row i holds entries `offsets[i] : offsets[i + 1]`, in ascending order of feature, none of them zero."""

    offsets: Array  # int64
    features: Array  # int64: a column number, or the 64-bit hash of a name
    values: Array  # float32 or float64

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Array) -> "Sparse":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        entries = spans(starts, lengths)
        return Sparse(offsets_of(lengths), self.features[entries], self.values[entries])


Vectors: TypeAlias = Array | Sparse


def between(vectors: Vectors, start: int, end: int) -> Vectors:
    return vectors[np.arange(start, end)] if isinstance(vectors, Sparse) else vectors[start:end]


def stack(parts: Sequence[Any]) -> Vectors:
    """The rows of one or more `Vectors` of a kind, in order."""
    if len(parts) == 1:
        only: Vectors = parts[0]
        return only
    if isinstance(parts[0], Sparse):
        return Sparse(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.values for part in parts]),
        )
    return np.concatenate(parts)
