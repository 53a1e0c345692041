"""Finds centres for new cells, by a few rounds of k-means."""

import numpy as np

from nearflow.index.dot.codes import SPARE, Points
from nearflow.index.dot.routing import CELL_TERMS, GROUP, nearest, new_table
from nearflow.index.machine.compiling import compiled
from nearflow.vectors import Array

_ROUNDS = 4


def cluster(points: Points, count: int, routed: int, random: np.random.Generator) -> tuple[Array, Array]:
    """At least one and at most `count` centres, and the mean spare of the points around each."""
    bodies = points.bodies
    labels = np.zeros(len(bodies), np.int64)
    centres = bodies[random.choice(len(bodies), min(count, len(bodies)), replace=False)]
    for _ in range(_ROUNDS if len(centres) > 1 else 1):
        if len(centres) > 1:
            groups = -(-len(centres) // GROUP)
            table = new_table(np.zeros(CELL_TERMS), centres[:, :routed], np.arange(len(centres)), groups)
            labels = nearest(table, np.tile([0, groups], (len(bodies), 1)), bodies)
        sums, sizes = np.zeros(centres.shape), np.bincount(labels, minlength=len(centres))
        _add_up(bodies, labels, sums)
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
        labels = (np.cumsum(sizes > 0) - 1)[labels]
    spares = np.nan_to_num(points.terms[:, SPARE], posinf=0.0)
    return centres, np.bincount(labels, spares) / np.bincount(labels)


@compiled
def _add_up(bodies: Array, labels: Array, sums: Array) -> None:
    for i in range(len(bodies)):
        for j in range(bodies.shape[1]):
            sums[labels[i], j] += bodies[i, j]
