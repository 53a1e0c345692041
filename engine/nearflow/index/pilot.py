"""For a large k, most of a search goes into rows that are kept for a while and then displaced.

A pilot search of a sample of the rows guesses a radius that holds a little over k of them all. An answer with k rows
within that radius is the true one, and any other is sought again.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearflow.index.queries import Found, Queries
from nearflow.vectors import Array

_THINNING = 16
_LARGE = 200


def wants_pilot(queries: Queries, size: int) -> bool:
    """The pilot scans every row once more, so k must not be too small a share of them."""
    if size < 10_000 or queries.k.min(initial=size) < max(_LARGE, size / 1000):
        return False
    if (
        queries.mask_of is not None
        or queries.group_of is not None
        or (queries.radii is not None and queries.radii.min(initial=np.inf) < np.inf)
    ):
        return False
    return bool(20 * queries.k.sum() > size > 10 * queries.k.max())


def sample_of(size: int) -> Array:
    """A mask of the rows that the pilot sees."""
    mask: Array = np.random.default_rng(0).integers(_THINNING, size=size, dtype=np.uint8) == 0
    return mask


def piloted(search: Callable[[Queries], Found], queries: Queries, size: int) -> Found:
    expected = queries.k / _THINNING
    ranks = (expected + 4 * np.sqrt(expected) + 4).astype(np.int64)  # Too near about once in 10,000 times.
    pilot = search(replace(queries, k=ranks, masks=[sample_of(size)], mask_of=np.zeros(len(ranks), np.int64)))
    radii, full = np.full(len(ranks), np.inf), np.diff(pilot.offsets) == ranks
    radii[full] = pilot.distances[pilot.offsets[1:][full] - 1]
    found = search(replace(queries, radii=radii))
    short = full & (np.diff(found.offsets) < queries.k)
    return search(replace(queries, radii=np.where(short, np.inf, radii))) if short.any() else found
