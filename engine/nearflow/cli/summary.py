"""What a job did, in a few lines."""

from collections import Counter

import numpy as np

from nearflow.answers import Answered, Standing
from nearflow.options import Options
from nearflow.outputs import Rejected

_QUANTILES = {"min": 0, "1%": 0.01, "10%": 0.1, "50%": 0.5, "90%": 0.9, "99%": 0.99, "99.9%": 0.999, "max": 1}
_SAMPLE = 200_000


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


class _Distances:
    """All of them while they are few; then an even sample, and the two extremes."""

    def __init__(self) -> None:
        self._kept, self._extremes = np.zeros(_SAMPLE), [np.inf, -np.inf]
        self._seen, self._stride = 0, 1

    def __len__(self) -> int:
        return -(-self._seen // self._stride)

    def add(self, distances: list[float]) -> None:
        if not distances:
            return
        self._extremes = [min(self._extremes[0], *distances), max(self._extremes[1], *distances)]
        while self._seen + len(distances) > _SAMPLE * self._stride:
            self._kept[: _SAMPLE // 2] = self._kept[::2]
            self._stride *= 2
        taken = distances[-self._seen % self._stride :: self._stride]
        self._kept[len(self) : len(self) + len(taken)] = taken
        self._seen += len(distances)

    def row(self, name: str) -> str:
        values = np.quantile(self._kept[: len(self)], list(_QUANTILES.values()), method="inverted_cdf")
        values[[0, -1]] = self._extremes
        return f"{name:<9}" + "".join(f" {value:9.4g}" for value in values)


class Summary:
    def __init__(self, options: Options) -> None:
        self._options = options
        # Both by whether they came from the reference.
        self._events: Counter[bool] = Counter()
        self._rejected: Counter[bool] = Counter()
        self._results = 0
        self._alerts: Counter[str] = Counter()
        self._nearest, self._kth = _Distances(), _Distances()
        self._first_rejected: Rejected | None = None
        self._standing: Standing | None = None

    @property
    def events(self) -> int:
        return self._events.total()

    def add(self, answered: Answered) -> None:
        self._events[answered.reference] += answered.events
        self._results += answered.tally.results
        self._alerts.update(answered.tally.alerts)
        self._nearest.add(answered.tally.nearest)
        self._kth.add(answered.tally.kth)
        self._standing = answered.standing
        if answered.rejected:
            self._rejected[answered.reference] += answered.rejected
            rejections = (output for output in answered.outputs if isinstance(output, Rejected))
            self._first_rejected = self._first_rejected or next(rejections, None)

    def all_rejected(self, reference: bool) -> bool:
        return 0 < self._events[reference] <= self._rejected[reference]

    def lines(self, seconds: float) -> list[str]:
        alerts = self._alerts.total() - self._alerts["update"]
        counts = [counted(self._results, "result"), counted(alerts, "alert"), f"{self._rejected.total():,} rejected"]
        lines = [
            f"{counted(self.events, 'event')} in {seconds:.1f} s ({self.events / seconds:,.0f}/s): {', '.join(counts)}"
        ]
        if standing := self._standing:
            held = [counted(standing.items, "item")]
            held += [counted(standing.watches, "watch")] if standing.watches else []
            held += [f"{counted(standing.waiting, 'event')} waiting for the watermark"] if standing.waiting else []
            lines.append(f"holding {', '.join(held)}")
            if standing.recall is not None:
                lines.append(f"measured recall {standing.recall:.4f} (--recall {self._options.recall})")
        if self._alerts:
            lines.append("alerts: " + ", ".join(f"{count:,} {rule}" for rule, count in sorted(self._alerts.items())))
        if first := self._first_rejected:
            lines.append(f"first rejection, seq {first.seq}: {first.error}")
        if len(self._nearest):
            lines += ["distance " + "".join(f" {name:>9}" for name in _QUANTILES), self._nearest.row("nearest")]
            lines += [self._kth.row("k-th")] if len(self._kth) else []
        return lines
