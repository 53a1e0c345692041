"""A naive index, and a driver that checks the real one against it under a random stream."""

import copy
import functools

import numpy as np
from numba import cfunc, types
from scipy import sparse

from nearflow.index import Index
from nearflow.index.machine.native import call, pointer
from nearflow.index.queries import NEVER, Queries, matching
from nearflow.metrics.kernels import Kernel
from nearflow.vectors import Sparse, offsets_of, stack


class Checked:
    """Passes each call to an `Index`, and compares each answer with a sort of all distances."""

    def __init__(self, metric, kind, dim, dtype=np.float32, **options):
        self.index = Index(metric, kind, dim, dtype, **options)
        self.metric, self.kind, self.standing = metric, kind, options.get("standing", False)
        self.vectors = None
        self.rows, self.born, self.died, self.spaces = (np.zeros(0, np.int64) for _ in range(4))
        self.radii = np.zeros(0)

    def add(self, vectors, born, spaces=None, radii=None):
        rows = self.index.add(vectors, born, spaces, radii)
        count = len(rows)
        self.vectors = vectors if self.vectors is None else stack([self.vectors, vectors])
        self.rows, self.born = np.append(self.rows, rows), np.append(self.born, born)
        self.died = np.append(self.died, np.full(count, NEVER))
        self.spaces = np.append(self.spaces, np.zeros(count, np.int64) if spaces is None else spaces)
        self.radii = np.append(self.radii, np.full(count, np.inf) if radii is None else radii)
        assert len(np.unique(self.rows)) == len(self.rows) and self.rows.max() < self.index.size

    def kill(self, which, died):
        self.index.kill(self.rows[which], died)
        self.died[which] = np.minimum(self.died[which], died)

    def set_radii(self, which, radii):
        self.index.set_radii(self.rows[which], radii)
        self.radii[which] = radii

    def reclaim(self, before):
        old, kept = self.index.reclaim(before), np.flatnonzero(self.died > before)
        for name in ("vectors", "rows", "born", "died", "spaces", "radii"):
            setattr(self, name, getattr(self, name)[kept])
        if old is not None:
            order = np.argsort(old)
            self.rows = order[np.searchsorted(old[order], self.rows)]
        assert np.array_equal(self.index.born[self.rows], self.born)
        return old

    def distances(self, vectors):
        if self.standing:
            return self.metric.between(self.vectors, vectors, self.kind).T
        return self.metric.between(vectors, self.vectors, self.kind)

    def expected(self, queries, q, distances):
        at = NEVER - 1 if queries.at is None else queries.at[q]
        space = 0 if queries.spaces is None else queries.spaces[q]
        seen = (self.born <= at) & (at < self.died) & (self.spaces == space) & np.isfinite(distances)
        seen &= distances <= (self.radii if queries.radii is None else queries.radii[q])
        if queries.mask_of is not None and queries.mask_of[q] >= 0:
            seen &= queries.masks[queries.mask_of[q]][self.rows]
        if queries.excluded is not None:
            seen &= ~np.isin(self.rows, queries.excluded[slice(*queries.excluded_offsets[q : q + 2])])
        near = np.flatnonzero(seen)
        near = near[np.lexsort((self.born[near], distances[near]))]
        if queries.group_of is not None and queries.group_of[q] >= 0:
            groups = queries.groups[queries.group_of[q]][self.rows[near]]
            first = np.isin(np.arange(len(near)), np.unique(groups, return_index=True)[1])
            near = near[first | (groups == -1)]
        return near[: queries.k[q]]

    def check(self, queries):
        if self.standing:
            found = self.index.search(matching(queries.vectors, queries.at, queries.spaces))
        else:
            found = self.index.search(queries)
        for q, distances in enumerate(self.distances(queries.vectors)):
            near, got = self.expected(queries, q, distances), slice(*found.offsets[q : q + 2])
            assert found.rows[got].tolist() == self.rows[near].tolist(), f"query {q}"
            assert found.distances[got].tolist() == distances[near].tolist(), f"query {q}"
        return found


@functools.cache
def _counter():
    @cfunc(types.float64(*[types.int64] * 7))
    def count(a, a_features, a_length, b, b_features, b_length, params):
        state = pointer(params, np.int64)
        state[0] += 1
        return call(state[1], np.float64, (a, a_features, a_length, b, b_features, b_length, state[2]))

    return count


def counting(metric):
    """A copy of a metric for dense float32 vectors, and an array whose first entry counts the calls of its kernel."""
    kernel, counted = metric.kernel("dense", np.float32), copy.copy(metric)
    state = np.array([0, kernel.address, kernel.params.ctypes.data])
    counted.kernel = lambda *_: Kernel(_counter().address, state)
    return counted, state


def sparse_rows(rng, count):
    matrix = sparse.random(count, 60, 0.1, "csr", np.float32, rng)
    return Sparse(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)


def some_distances(rng, distances, count):
    """Radii that some pair lies exactly on: a low quantile of each row of distances, or now and then no bound."""
    ranks = rng.integers(min(distances.shape[1], 30), size=count)
    return np.where(rng.random(count) < 0.1, np.inf, np.sort(distances, axis=1)[np.arange(count), ranks])


def random_queries(rng, checked, vectors, at, spaces):
    """Queries with every option, each on for some of them."""
    count, size = len(vectors), checked.index.size
    if checked.standing:
        return Queries(vectors, np.full(count, NEVER), at, spaces)
    excluded = [np.unique(rng.choice(checked.rows, rng.choice([0, 1, 200]))) for _ in range(count)]
    return Queries(
        vectors,
        rng.choice([1, 3, 10, 10, 40, 300], count),
        at,
        spaces,
        np.where(rng.random(count) < 0.2, some_distances(rng, checked.distances(vectors), count), np.inf),
        [rng.random(size) < share for share in (0.005, 0.1, 0.8)],
        rng.choice([-1, -1, -1, 0, 1, 2], count),
        [rng.integers(-1, groups, size=size) for groups in (5, 200)],
        rng.choice([-1, -1, -1, 0, 1], count),
        np.concatenate(excluded),
        offsets_of([len(each) for each in excluded]),
    )


def churn(rng, checked, data, *, window, keys=1, asked=24):
    """Stream the data through a window in batches of any size, with deletes, checking some queries of each batch."""
    start = 0
    while start < len(data):
        born = np.arange(start, min(start + rng.choice([1, 30, 400, 900]), len(data)))
        spaces = None if keys == 1 else rng.zipf(1.6, len(born)) % keys * 1001
        radii = None
        if checked.standing:
            others = data[rng.integers(len(data), size=200)]
            radii = some_distances(rng, checked.metric.between(data[born], others, checked.kind), len(born))
        checked.add(data[born], born, spaces, radii)
        end = born[-1] + 1
        expired = np.flatnonzero(checked.born < end - window)
        checked.kill(expired, checked.born[expired] + window)
        deleted = rng.integers(len(checked.rows), size=len(born) // 10)
        checked.kill(np.unique(deleted), end + rng.integers(-len(born), 50))
        if checked.standing:
            changed = np.unique(rng.integers(len(checked.rows), size=80))
            checked.set_radii(changed, rng.permutation(checked.radii[changed]))
        picked = rng.integers(len(born), size=rng.choice([1, asked]))
        nearby = np.clip(born[picked] + rng.integers(-20, 20, len(picked)), 0, len(data) - 1)
        checked.check(random_queries(rng, checked, data[nearby], born[picked], None if keys == 1 else spaces[picked]))
        checked.reclaim(end - 1)
        start = end
