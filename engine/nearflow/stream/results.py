"""The options that shape a result once its nearest items are known."""

import math
from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

import numpy as np

from nearflow.index.filtering.attributes import decoded
from nearflow.index.filtering.filters import identity, is_number
from nearflow.options import Options
from nearflow.outputs import Result
from nearflow.stream.batches import Nearest
from nearflow.stream.diversity import diverse
from nearflow.stream.events import Event, SearchOptions
from nearflow.stream.route import wanted


def shape(
    result: Result, event: Event, search: SearchOptions, nearest: Nearest | None, query: int, options: Options
) -> None:
    """`result` comes with the neighbours of query number `query`, nearest first."""
    neighbors, attrs = result.neighbors, []
    if nearest is not None and nearest.attrs is not None and search.reads_attributes:
        attrs = list(map(decoded, nearest.attrs[nearest.offsets[query] : nearest.offsets[query + 1]]))
    places = list(range(len(neighbors))) if search.group_by is None else _first_of_groups(attrs, search.group_by)
    result.truncated = search.open_ended and len(places) > event.k
    del places[wanted(event) :]
    if search.diversity is not None and nearest is not None and len(places) > 1:
        apart_from = options.metric.among(nearest.vectors[query][np.array(places)], options.vectors)
        distances = [neighbors[place].distance for place in places]
        places = [places[n] for n in diverse(distances, apart_from, event.k, search.diversity)]
    del places[event.k :]
    result.neighbors = [neighbors[place] for place in places]
    if search.reads_attributes:
        _summarise(result, search, [attrs[place] for place in places])


def _first_of_groups(attrs: list[dict[str, Any]], name: str) -> list[int]:
    firsts: dict[Hashable, int] = {}
    for place, each in enumerate(attrs):
        firsts.setdefault(identity(each[name]) if name in each else ("alone", place), place)
    return list(firsts.values())


def _summarise(result: Result, search: SearchOptions, attrs: list[dict[str, Any]]) -> None:
    if search.include is not None:
        for neighbor, each in zip(result.neighbors, attrs, strict=True):
            neighbor.attrs = {name: each[name] for name in search.include if name in each}
    if search.vote is not None:
        values = [each[search.vote] for each in attrs if search.vote in each]
        votes = Counter(map(identity, values))
        result.vote = max(values, key=lambda value: votes[identity(value)], default=None)
    if search.average is not None:
        result.average = _mean([each[search.average] for each in attrs if is_number(each.get(search.average))])


def _mean(numbers: list[float]) -> float | None:
    try:
        return math.fsum(numbers) / len(numbers) if numbers else None
    except OverflowError:
        exact = sum(map(Fraction, numbers), Fraction()) / len(numbers)
        return float(exact) if abs(exact) < 2**1023 else None
