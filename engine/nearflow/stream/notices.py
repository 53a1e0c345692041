"""The merge's side of the watches: alerts under their cooldowns, and updates of top-k lists."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter

from nearflow.outputs import Alert, Neighbor, Output, Update
from nearflow.stream import stored
from nearflow.stream.batches import Batch, Match, Move, Partial
from nearflow.stream.events import NO_TIME, Event


class _TopList:
    """Every worker's candidates, nearest first."""

    __slots__ = ("event", "neighbors", "ranks", "told")

    def __init__(self, event: Event, told: list[Neighbor] | None) -> None:
        self.event, self.told = event, told
        self.ranks: list[tuple[float, int]] = []
        self.neighbors: list[Neighbor] = []

    def apply(self, move: Move) -> bool:
        """True if the first k have changed. A candidate that dies soon may be announced, or withdrawn, twice."""
        _, _, distance, born, id = move
        rank = (distance, born)
        place = bisect_left(self.ranks, rank)
        held = place < len(self.ranks) and self.ranks[place] == rank
        if id is None and held:
            del self.ranks[place], self.neighbors[place]
        elif id is not None and not held:
            self.ranks.insert(place, rank)
            self.neighbors.insert(place, Neighbor(id, distance))
        return place < self.event.k


class Notices:
    def __init__(self, state: Mapping[bytes, bytes]) -> None:
        # All by the watch's born.
        self._radius: dict[int, Event] = {}
        self._lists: dict[int, _TopList] = {}
        self._silent_until = {int(born): until for _, born, until in stored.SILENCES.read(state)}
        self._changed: set[int] = set()

    def of(self, batch: Batch, partials: Sequence[Partial]) -> Mapping[int, list[Output]]:
        """The watches' outputs, by their event's place in the batch."""
        outputs: defaultdict[int, list[Output]] = defaultdict(list)
        moves = list(chain.from_iterable(partial.moves for partial in partials))
        for born, _, event in batch.watches:
            if event.search is not None and event.search.radius is not None:
                self._radius[born] = event
            else:
                self._lists[born] = _TopList(event, [] if born < batch.start else None)
                moves.append(Move(born, born, -float("inf"), 0, None))  # Even an empty list is told once.
        for match in sorted(chain.from_iterable(partial.matches for partial in partials)):
            self._alert(batch, match, outputs)
        # The sort is stable: an item that is expired on arrival comes before it goes.
        self._update(batch, sorted(moves, key=itemgetter(0)), outputs)
        for born in batch.ended:
            self._radius.pop(born, None)
            self._lists.pop(born, None)
            if self._silent_until.pop(born, None) is not None:
                self._changed.add(born)
        return outputs

    def _alert(self, batch: Batch, match: Match, outputs: Mapping[int, list[Output]]) -> None:
        place = (match.instant - batch.start) // 2
        event, clock, watch = batch.events[place], batch.clocks[place], self._radius[match.watch]
        if watch.search and watch.search.cooldown and clock != NO_TIME:
            if clock < self._silent_until.get(match.watch, NO_TIME):
                return
            self._silent_until[match.watch] = clock + watch.search.cooldown
            self._changed.add(match.watch)
        outputs[place].append(
            Alert(event.seq, event.id, "watch", match.distance, None, watch.id, event.key, event.given_time)
        )

    def _update(self, batch: Batch, moves: list[Move], outputs: Mapping[int, list[Output]]) -> None:
        touched: set[int] = set()
        place, start, lists = -1, batch.start, self._lists
        for move in moves:
            own = max((move.instant - start) // 2, -1)
            if own != place:
                if touched:
                    self._tell(batch, place, touched, outputs)
                    touched = set()
                place = own
            if lists[move.watch].apply(move):
                touched.add(move.watch)
        self._tell(batch, place, touched, outputs)

    def _tell(self, batch: Batch, place: int, touched: set[int], outputs: Mapping[int, list[Output]]) -> None:
        """At place -1, before any event, restored watches learn what they had last been told."""
        after = batch.start + 2 * place + 1
        for born in sorted(touched):
            each = self._lists[born]
            neighbors = each.neighbors[: each.event.k]
            if neighbors != each.told and after < batch.ended.get(born, batch.end):
                each.told = neighbors.copy()
                if place >= 0:
                    event = batch.events[place]
                    outputs[place].append(Update(event.seq, each.event.id, neighbors, each.event.key, event.given_time))

    def take_changes(self) -> dict[bytes, bytes | None]:
        changed, self._changed = self._changed, set()
        until = self._silent_until
        return {stored.SILENCES.field(born): stored.encode(until[born]) if born in until else None for born in changed}
