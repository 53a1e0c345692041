"""What passes between the sequencer, the workers and the merge.

Time here is counted in instants. The event at position p has two: 2p, when the clock has moved and it searches, and
2p + 1, when it has had its effect. An item or a watch is visible while born <= instant < died, and is known
everywhere by the instant at which it was born.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nearflow.answers import Changes, Standing
from nearflow.chunks import Chunk, Request
from nearflow.stream.events import Event, SearchOptions
from nearflow.vectors import Array, Vectors


@dataclass(slots=True)
class Written:
    """A batch's new items, in columns."""

    born: list[int] = field(default_factory=list)
    spaces: list[int] = field(default_factory=list)  # Numbers that stand for keys.
    ids: list[str] = field(default_factory=list)
    vectors: list[bytes] = field(default_factory=list)
    attrs: list[bytes | None] = field(default_factory=list)

    def add(self, born: int, space: int, id: str, vector: bytes, attrs: bytes | None) -> None:
        self.born.append(born)
        self.spaces.append(space)
        self.ids.append(id)
        self.vectors.append(vector)
        self.attrs.append(attrs)


class Lookup(NamedTuple):
    """A search's options, with the items that it names as their borns."""

    search: SearchOptions
    excluded: list[int]
    like: list[int]
    unlike: list[int]


class Watch(NamedTuple):
    born: int
    space: int
    event: Event


@dataclass(slots=True)
class Closing:
    """What the merge needs to answer a chunk, once its last batch is done."""

    chunk: Chunk
    events: int
    standing: Standing
    changes: Changes | None
    requests: list[tuple[Request, range, int]]  # Each with its events' seqs, and how many of them still wait.
    failure: str | None
    cut: Mapping[str, int] | None
    unfinished: bool


@dataclass(slots=True)
class Batch:
    """Consecutive events in processing order, and what they do."""

    number: int
    start: int  # The first event's first instant.
    dim: int | None = None
    events: list[Event] = field(default_factory=list)
    written: Written = field(default_factory=Written)
    deaths: dict[int, int] = field(default_factory=dict)  # Of items: born to died.
    asking: list[int] = field(default_factory=list)  # The events that search a key that has items,
    spaces: list[int] = field(default_factory=list)  # and that key's space.
    lookups: dict[int, Lookup] = field(default_factory=dict)  # By place in `asking`.
    watches: list[Watch] = field(default_factory=list)
    ended: dict[int, int] = field(default_factory=dict)  # Of watches: born to died.
    clocks: list[int] = field(default_factory=list)  # For each event.
    emptied: list[tuple[int, str | None]] = field(default_factory=list)  # When a key lost its last item.
    state: Mapping[bytes, bytes] | None = None  # Only in the batch of a snapshot: its stored state, if any.
    closing: Closing | None = None

    @property
    def end(self) -> int:
        return self.start + 2 * len(self.events)


@dataclass(frozen=True, slots=True)
class Writes:
    born: Array
    spaces: Array
    vectors: Vectors
    ids: Sequence[str]
    attrs: list[bytes | None]


@dataclass(frozen=True, slots=True)
class Asked:
    at: Array
    spaces: Array
    k: Array  # How many the merge needs, which some options make more than the event's own k.
    vectors: Vectors  # With a stand-in for each query by example.
    lookups: Mapping[int, Lookup]


@dataclass(frozen=True, slots=True)
class Work:
    """One worker's part of a batch, in columns: its own share of the writes, and everything else."""

    start: int
    end: int
    dim: int | None
    writes: Writes | None
    dead: Array  # Borns,
    died: Array  # and when.
    asked: Asked | None
    watches: Sequence[Watch]
    ended: Mapping[int, int]
    threads: int  # That may share its queries.


class Move(NamedTuple):
    """An item becomes a candidate for a top-k watch or, with no id, stops being one."""

    instant: int
    watch: int
    distance: float
    born: int
    id: str | None


class Match(NamedTuple):
    """A write within a watch's radius."""

    instant: int
    watch: int
    distance: float


@dataclass(frozen=True, slots=True)
class Nearest:
    """For query i, entries `offsets[i] : offsets[i + 1]` in order of (distance, born)."""

    offsets: Array
    distances: Array
    born: Array
    ids: Array
    attrs: Array | None  # Only when some query reads them.
    vectors: Mapping[int, Vectors]  # By query, under `diversity`.


@dataclass(slots=True)
class Partial:
    """What one worker found for a batch."""

    worker: int
    nearest: Nearest | None = None
    faults: Mapping[int, str] = field(default_factory=dict)  # Queries by example whose vector is refused.
    matches: Sequence[Match] = ()
    moves: Sequence[Move] = ()
    recall: float | None = None
