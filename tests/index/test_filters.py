import operator
import random

import msgspec
import numpy as np
import pytest

from nearflow.index.filtering import filters
from nearflow.index.filtering.attributes import Attributes

SCALARS = [0, 1, 1.0, 2.5, -3, 2**53, 2**53 + 1, 10**30, 1e18, 10**18, True, False, "", "1", "a", "b", "é"]
COMPARISONS = {"$eq": operator.eq, "$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def holds(value, op, wanted):
    if op == "$exists":
        return (value is not None) == wanted
    if op in ("$in", "$nin"):
        return any(holds(value, "$eq", each) for each in wanted) == (op == "$in")
    if op == "$ne":
        return not holds(value, "$eq", wanted)
    kinds = (int, float) if type(wanted) in (int, float) else (type(wanted),)
    return any(
        type(each) in kinds and COMPARISONS[op](each, wanted) for each in (value if type(value) is list else [value])
    )


def random_filter(rng, depth=2):
    """A filter, and the same as a function of an item's attributes."""
    if depth and rng.random() < 0.4:
        word, combine = rng.choice([("$and", all), ("$or", any), ("$not", lambda passed: not all(passed))])
        parts = [random_filter(rng, depth - 1) for _ in range(1 if word == "$not" else rng.randrange(3))]
        where = {word: parts[0][0] if word == "$not" else [part for part, _ in parts]}
        return where, lambda attrs: combine(passes(attrs) for _, passes in parts)
    name, op = rng.choice(["x", "y.z"]), rng.choice([*COMPARISONS, "$ne", "$in", "$nin", "$exists"])
    wanted = rng.random() < 0.5 if op == "$exists" else rng.sample(SCALARS, 6) if "in" in op else rng.choice(SCALARS)
    return {name: {op: wanted}}, lambda attrs: holds(attrs.get(name), op, wanted)


def random_attrs(rng):
    values = [
        *SCALARS,
        rng.sample(SCALARS, rng.randrange(3)),
        [[1], {"a": 1}],
        {"a": 1},
        rng.random(),
        str(rng.random()),
    ]
    return {name: rng.choice(values) for name in ("x", "y.z") if rng.random() < 0.8}


@pytest.mark.parametrize("seed", range(10))
def test_masks_follow_the_rows_as_they_are_written_reused_and_renumbered(seed, monkeypatch):
    monkeypatch.setattr("nearflow.index.filtering.column._UNSORTED", 8)
    rng = random.Random(seed)
    attributes, items, wheres = Attributes(), [], [random_filter(rng) for _ in range(60)]
    for _ in range(150):
        rows = [*rng.sample(range(len(items)), min(len(items), rng.randrange(30))), len(items)]
        items.append({})
        for row in rows:
            items[row] = random_attrs(rng)
        texts = [msgspec.json.encode(items[row]) if items[row] else None for row in rows]
        attributes.put(np.array(rows), texts, len(items))
        if rng.random() < 0.03:
            old = rng.sample(range(len(items)), 1 + len(items) // 2)
            attributes.renumber(np.array(old))
            items = [items[row] for row in old]
        for where, passes in rng.sample(wheres, 4):
            expected = list(map(passes, items))
            assert attributes.mask(filters.parse(where))[: len(items)].tolist() == expected, where
            assert attributes.passing(filters.parse(where), np.array([0])).tolist() == expected[:1], where
