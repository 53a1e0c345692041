"""How many events to read at a time."""

from nearflow import limits
from nearflow.answers import Answered
from nearflow.options import Options

_FIRST = 256
_FEWEST = 32
_MOST = 2048
_NEIGHBORS = 2**19  # In one chunk's outputs.
_SECONDS = 0.15  # Long enough for the scan to run at its full rate.


def most_events(options: Options) -> int:
    return options.batch_size or min(_MOST, _NEIGHBORS // options.k)


class Pace:
    """A quiet source gives single events whatever the limit. Under load, this keeps a chunk's time bounded."""

    def __init__(self, options: Options) -> None:
        self._most = most_events(options)
        self._fewest = options.batch_size or _FEWEST
        self.limit = options.batch_size or min(self._most, _FIRST)
        self.within_radius = limits.K

    def note(self, answered: Answered, seconds: float) -> None:
        if results := answered.tally.results:
            self.within_radius = min(limits.K, 1 + 2 * answered.tally.neighbors // results)
        if seconds > 2 * _SECONDS:
            self.limit = max(self._fewest, self.limit // 2)
        elif seconds < _SECONDS and 2 * answered.events >= self.limit:
            self.limit = min(self._most, 2 * self.limit)
