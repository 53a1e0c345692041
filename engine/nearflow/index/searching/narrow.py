"""A filter that passes few rows goes straight to them, with no scan."""

from collections.abc import Sequence

import numpy as np

from nearflow.index.searching.batch import QueryBatch
from nearflow.index.searching.refine import refine_all
from nearflow.index.table.rows import Rows
from nearflow.vectors import Array

_NARROW = 64  # Measuring a row costs about as much as screening this many, or as reading their part of a mask.


def answer_narrow(batch: QueryBatch, rows: Rows, masks: Sequence[Array], mask_of: Array, queries: Array) -> Array:
    """Answer those of the queries whose filters are narrow, and return the others."""
    answered = np.zeros(len(batch.places), np.bool_)
    for number, mask in enumerate(masks):
        users = queries[mask_of[queries] == number]
        sizes = rows.spaces.counts[batch.places[users]]
        if sizes.sum() * _NARROW < rows.size:
            continue
        users = users[sizes >= _NARROW * np.count_nonzero(mask[: rows.size])]
        if len(users):
            passing, places = np.flatnonzero(mask[: rows.size]), batch.places[users]
            for place in set(places.tolist()):
                refine_all(batch.search, users[places == place], passing[rows.places[passing] == place])
            answered[users] = True
    return queries[~answered[queries]]
