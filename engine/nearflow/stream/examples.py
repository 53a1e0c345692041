"""Queries by example: the vector to search from is made of stored ones, which may be on any worker."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nearflow.options import Options
from nearflow.stream.batches import Asked, Lookup
from nearflow.stream.packing import Packing
from nearflow.stream.vector_reader import faults, rounded
from nearflow.vectors import Array, Sparse, Vectors, offsets_of, stack

# Some borns, and their vectors.
Examples = tuple[Array, Vectors]


def needed(asked: Asked | None) -> list[int]:
    return [born for each in asked.lookups.values() for born in each.like + each.unlike] if asked else []


def resolved(asked: Asked, fetched: Sequence[Examples], options: Options) -> tuple[Asked, dict[int, str]]:
    """The queries with every stand-in replaced, and the cause for each whose vector is refused."""
    stored = stack([vectors for _, vectors in fetched])
    place = {born: n for n, born in enumerate(np.concatenate([borns for borns, _ in fetched]).tolist())}
    numbers = np.array([number for number, lookup in asked.lookups.items() if lookup.like])
    with np.errstate(all="ignore"):  # An overflow is refused next, by name.
        made = stack([_example(asked.lookups[number], stored, place, options) for number in numbers.tolist()])
    refused = faults(made, Packing(options.vectors, options.dtype), options.metric)
    order, spaces = np.arange(len(asked.k)), asked.spaces.copy()
    order[numbers] = len(order) + np.arange(len(numbers))
    # A refused query searches from any valid vector, in a space that no key has.
    failed = numbers[list(refused)]
    order[failed], spaces[failed] = len(order) + len(numbers), -1
    vectors = stack([asked.vectors, made, stored[np.zeros(1, np.int64)]])[order]
    causes = {int(numbers[row]): f"the vector made from like is refused: {cause}" for row, cause in refused.items()}
    return replace(asked, vectors=vectors, spaces=spaces), causes


def _example(lookup: Lookup, stored: Vectors, place: Mapping[int, int], options: Options) -> Vectors:
    like, unlike = Counter(lookup.like), Counter(lookup.unlike)  # An id named many times is fetched once.
    rows, liked = stored[np.array([place[born] for born in [*like, *unlike]])], len(like)
    if options.vectors == "bits":
        return rows
    counts = np.array([*like.values(), *unlike.values()], np.float64)
    if not isinstance(rows, Sparse):
        terms = rows * counts[:, None]
        return rounded(_combined(lookup, terms[:liked].sum(0), terms[liked:].sum(0)), options.dtype)[None]
    features, columns = np.unique(rows.features, return_inverse=True)
    terms, split = rows.values * np.repeat(counts, np.diff(rows.offsets)), rows.offsets[liked]
    sums = (np.bincount(columns[part], terms[part], len(features)) for part in (slice(split), slice(split, None)))
    values = rounded(_combined(lookup, *sums), options.dtype)
    return Sparse(offsets_of([int(np.count_nonzero(values))]), features[values != 0], values[values != 0])


def _combined(lookup: Lookup, like: Array, unlike: Array) -> Array:
    mean = like / len(lookup.like)
    return 2 * mean - unlike / len(lookup.unlike) if lookup.unlike else mean
