"""`--alert-quantile`: each key's recent k-th distances, and the bar that they set."""

from collections.abc import Mapping
from fractions import Fraction
from itertools import islice

from nearflow.stream import stored
from nearflow.stream.recent import Recent

_HISTORY = 10_000
_LEAST = 100
_PAGE = 100  # Distances to a stored field, so that a commit rewrites few of them.


class _History:
    def __init__(self, first_page: int, distances: list[float]) -> None:
        self.count = first_page * _PAGE + len(distances)  # How many it has ever had.
        self.recent = Recent(distances, _HISTORY)
        self.pages = range(first_page, -(-self.count // _PAGE))  # Those in the store.
        self.stored = self.count

    def unstored_pages(self) -> dict[int, list[float] | None]:
        """None for a page that is needed no more."""
        pages = range((self.count - len(self.recent.values)) // _PAGE, -(-self.count // _PAGE))
        first = max(self.stored // _PAGE, pages.start)
        tail = list(islice(reversed(self.recent.values), self.count - first * _PAGE))[::-1]
        # The start of the oldest page may have left the history. Nothing reads it, but it holds the others' places.
        tail = [0.0] * (self.count - first * _PAGE - len(tail)) + tail
        edits: dict[int, list[float] | None] = {page: None for page in self.pages if page < pages.start}
        edits |= {first + n // _PAGE: tail[n : n + _PAGE] for n in range(0, len(tail), _PAGE)}
        self.pages, self.stored = pages, self.count
        return edits


class Novelty:
    def __init__(self, quantile: float | None, state: Mapping[bytes, bytes]) -> None:
        self._numerator, self._denominator = Fraction(str(quantile or 1)).as_integer_ratio()
        self._histories: dict[str | None, _History] = {}
        self._changed: set[str | None] = set()
        self._dropped: list[bytes] = []
        by_key: dict[str | None, dict[int, list[float]]] = {}
        for key, page, distances in stored.DISTANCES.read(state):
            by_key.setdefault(key, {})[int(page)] = distances
        for key, pages in by_key.items():
            self._histories[key] = _History(min(pages), [each for page in sorted(pages) for each in pages[page]])
            if quantile is None:  # The rule has been turned off, so these would go stale.
                self.forget(key)

    def is_novel(self, key: str | None, distance: float) -> bool:
        """Judge a k-th distance by those before it, then add it to them."""
        history = self._histories.get(key) or self._histories.setdefault(key, _History(0, []))
        count = len(history.recent.values)
        rank = -(-self._numerator * count // self._denominator)
        novel = count >= _LEAST and distance > history.recent.ranked(rank)
        history.recent.add(distance)
        history.count += 1
        self._changed.add(key)
        return novel

    def forget(self, key: str | None) -> None:
        if history := self._histories.pop(key, None):
            self._changed.discard(key)
            self._dropped += [stored.DISTANCES.field(page, key) for page in history.pages]

    def take_changes(self) -> dict[bytes, bytes | None]:
        changes: dict[bytes, bytes | None] = dict.fromkeys(self._dropped)
        for key in self._changed:
            for page, distances in self._histories[key].unstored_pages().items():
                changes[stored.DISTANCES.field(page, key)] = None if distances is None else stored.encode(distances)
        self._changed, self._dropped = set(), []
        return changes
