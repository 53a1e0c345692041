"""The figures that the dashboard asks for, once a second. Their size does not grow with k or with an event's text."""

import math
from typing import Any

import msgspec
import numpy as np

from nearflow.answers import Standing
from nearflow.http.monitor import Moment, Reach, Seen
from nearflow.options import Options
from nearflow.outputs import Neighbor, Output, Rejected, Result, Update
from nearflow.store.status import Status

_BINS = 48
_NEIGHBORS = 3
_TEXT = 200


class Threshold(msgspec.Struct):
    rule: str
    label: str
    distance: float


class Histogram(msgspec.Struct):
    edges: list[float]
    nearest: list[int]
    farthest: list[int]
    thresholds: list[Threshold]


class Figures(msgspec.Struct):
    settings: dict[str, Any]
    status: Status | None  # None while Redis cannot be reached.
    standing: Standing | None
    events: int
    rejected: int
    outputs: dict[str, int]
    history: list[Moment]
    latest: dict[str, list[Output]]
    histogram: Histogram | None


def figures(seen: Seen, status: Status | None, options: Options) -> Figures:
    settings = {name: getattr(options, name) for name in ("name", "k", "vectors", "window", "recall", "key_field")}
    settings["metric"] = getattr(options.metric, "name", options.metric)
    latest = {stream: list(map(_brief, outputs)) for stream, outputs in seen.latest.items()}
    counts = seen.events, seen.rejected, seen.outputs
    return Figures(settings, status, seen.standing, *counts, seen.history, latest, histogram(seen.reaches, options))


def histogram(reaches: list[Reach], options: Options) -> Histogram | None:
    """Over all but the outermost distances, which go in the end bins, and wide enough to show each threshold."""
    if not reaches:
        return None
    distances = np.array(reaches).clip(-1e300, 1e300)  # So that the range itself is finite.
    thresholds = _thresholds(distances[:, 1], options)
    marks = [*np.quantile(distances, [0.002, 0.995]), *(each.distance for each in thresholds)]
    low, high = np.clip([min(marks), max(marks)], -1e300, 1e300)
    margin = max((high - low) / _BINS, abs(high) * 1e-6) or 0.5
    edges = np.linspace(max(low - margin, 0) if low >= 0 else low - margin, high + margin, _BINS + 1)
    nearest, farthest = (np.histogram(each.clip(edges[0], edges[-1]), edges)[0].tolist() for each in distances.T)
    return Histogram(edges.tolist(), nearest, farthest, thresholds)


def _thresholds(farthest: Any, options: Options) -> list[Threshold]:
    thresholds = []
    if options.alert_within is not None:
        thresholds.append(Threshold("duplicate", "duplicate ≤", options.alert_within))
    if options.alert_beyond is not None:
        thresholds.append(Threshold("novel", "novel >", options.alert_beyond))
    if options.alert_quantile is not None:
        # Each key has a threshold of its own; this is the same quantile of the distances shown.
        about = np.sort(farthest)[math.ceil(options.alert_quantile * len(farthest)) - 1]
        thresholds.append(Threshold("novel", "novel > about", float(about)))
    return thresholds


def _brief(output: Output) -> Output:
    if isinstance(output, Rejected):
        return msgspec.structs.replace(output, error=output.error[: 2 * _TEXT], event=output.event[:_TEXT])
    if isinstance(output, Result | Update):
        neighbors = [Neighbor(each.id, each.distance) for each in output.neighbors[:_NEIGHBORS]]
        if isinstance(output, Result):
            return Result(output.seq, output.id, neighbors, output.key)
        return msgspec.structs.replace(output, neighbors=neighbors)
    return output
