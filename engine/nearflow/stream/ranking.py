"""Join the workers' answers by (distance, born), which makes the result independent of which worker holds what."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from nearflow.stream.batches import Nearest
from nearflow.vectors import Array, offsets_of, stack


@njit(cache=True, nogil=True)
def _interleave(heads: Array, ends: Array, distances: Array, born: Array, offsets: Array, order: Array) -> None:
    """Fill `order` with each query's nearest entries. Worker w's run for query q is heads[w, q] : ends[w, q]."""
    for query in range(heads.shape[1]):
        for place in range(offsets[query], offsets[query + 1]):
            best = winner = -1
            for worker in range(heads.shape[0]):
                head = heads[worker, query]
                if head < ends[worker, query] and (
                    best < 0 or (distances[head], born[head]) < (distances[best], born[best])
                ):
                    best, winner = head, worker
            order[place] = best
            heads[winner, query] += 1


def joined(parts: Sequence[Nearest], most: Array) -> Nearest:
    """Keep at most `most[i]` entries for query i."""
    if len(parts) == 1:
        return parts[0]
    bases = offsets_of([len(part.born) for part in parts])
    runs = np.array([part.offsets for part in parts]) + bases[:-1, None]
    heads, ends = runs[:, :-1].copy(), runs[:, 1:].copy()
    offsets = offsets_of(np.minimum((ends - heads).sum(axis=0), most))
    distances, born = np.concatenate([part.distances for part in parts]), np.concatenate([part.born for part in parts])
    order = np.empty(offsets[-1], np.int64)
    _interleave(heads, ends, distances, born, offsets, order)
    vectors = {}
    for query in parts[0].vectors:
        entries = np.concatenate([np.arange(*run) for run in runs[:, query : query + 2]])
        chosen = entries.searchsorted(order[offsets[query] : offsets[query + 1]])
        vectors[query] = stack([part.vectors[query] for part in parts])[chosen]
    attrs = [part.attrs for part in parts if part.attrs is not None]
    ids = np.concatenate([part.ids for part in parts])
    return Nearest(
        offsets, distances[order], born[order], ids[order], np.concatenate(attrs)[order] if attrs else None, vectors
    )
