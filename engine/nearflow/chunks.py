"""What goes into the dataflow: events as they arrived, not yet checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from nearflow import limits
from nearflow.vectors import Array


class Unreadable(NamedTuple):
    """A line, row or message that its reader cannot turn into an event. It takes a seq and is rejected."""

    error: str
    text: str


# An event as JSON text (never blank), or as its fields under the users' own names.
Record: TypeAlias = bytes | Mapping[str, Any] | Unreadable


def is_flat(values: Sequence[Any]) -> bool:
    """Whether a record's list may be taken for plain numbers. A float at its start is enough."""
    return (len(values) > 0 and isinstance(values[0], float)) or {*map(type, values)} <= {int, float}


class Request(NamedTuple):
    """A sender that waits for the outputs of its events."""

    mailbox: str
    id: str


@dataclass(frozen=True, slots=True)
class Part:
    """Consecutive events from one place. It has `records`, `vectors`, or both, row for row."""

    records: Sequence[Record] | None = None
    # An (n, size) matrix of numbers; `packbits` rows under `--vectors bits`. The fast way in: nothing to parse.
    vectors: Array | None = None
    # Fields that hold a value for every event, such as ids or times, under the users' own names. Only with
    # `vectors` and in place of `records`. None in a column is a missing field.
    columns: Mapping[str, Sequence[Any]] | None = None
    guessed: Sequence[str] = ()  # The table's columns that its reader took for coordinates, where the user named none.
    op: str | None = None  # For events that name none, in place of `--op`.
    reference: bool = False  # From `--reference`: these move the clock but not the watermark.
    origin: str = ""  # The file's name, for messages.
    lines: Sequence[int] | None = None  # Each event's line or row number in that file, from 1.
    partition: str = ""  # Each partition has a watermark of its own.
    stamps: Sequence[int] | None = None  # A broker's arrival stamp for each event, in microseconds.
    read_at: int | None = None  # When it was read from a broker, in microseconds: what `--max-ahead` compares with.
    request: Request | None = None  # A request is exactly one part.

    def __len__(self) -> int:
        return len(self.records if self.records is not None else self.vectors if self.vectors is not None else ())


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A piece of what earlier commits stored, as `Changes` gave it. The piece with the state comes first."""

    state: Mapping[bytes, bytes] = field(default_factory=dict)
    items: Mapping[bytes, bytes] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Chunk:
    """One read from a source. It is committed whole or not at all."""

    parts: Sequence[Part] = ()
    # By source: where to resume once this chunk is committed. Only the source reads its own.
    cursors: Mapping[str, bytes] = field(default_factory=dict)
    # The partitions that hold the watermark back, from this chunk's first event on. None: as before.
    active: frozenset[str] | None = None
    end: bool = False  # The input is over: no chunk follows.
    release: bool | None = None  # Whether to release, after the parts, all that waits. None: only at the end.
    snapshot: Snapshot | None = None  # In place of parts, before any chunk with parts.
    began: float = 0.0  # `time.monotonic()` when it entered the dataflow.
    within_radius: int = limits.K  # How many neighbours to expect of a search with a radius and no k.

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def releases(self) -> bool:
        return self.end if self.release is None else self.release


class Source(Protocol):
    def read(self, limit: int, wait: float) -> Chunk | None:
        """The next events: at most `limit` (but a request is never split) and about `CHUNK_BYTES`.

        Returns None when nothing came within `wait` seconds, which may be 0.
        """

    def close(self) -> None: ...


CHUNK_BYTES = 8 * 2**20
