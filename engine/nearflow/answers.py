"""What comes out of the dataflow: for each chunk, its outputs and what it changed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nearflow.chunks import Chunk, Request
from nearflow.outputs import Output, Reply


@dataclass(slots=True)
class Changes:
    """Edits to hashes of opaque bytes: one for each logical shard's items, and one for all other state.

    A value of None deletes its field. Applying each chunk's changes in order gives what a `Snapshot` restores.
    """

    items: dict[int, dict[bytes, bytes | None]] = field(default_factory=dict)
    state: dict[bytes, bytes | None] = field(default_factory=dict)

    def update(self, later: "Changes") -> None:
        for shard, fields in later.items.items():
            self.items.setdefault(shard, {}).update(fields)
        self.state.update(later.state)


@dataclass(frozen=True, slots=True)
class Standing:
    """Where the collection stands after a chunk. Times are in microseconds."""

    seq: int = 0  # The next one to be given.
    items: int = 0
    watches: int = 0
    waiting: int = 0
    dim: int | None = None
    clock: int | None = None
    watermark: int | None = None
    recall: float | None = None  # As measured under `--recall`.


@dataclass(slots=True)
class Tally:
    """What was found, whether or not `--emit` lets it out."""

    results: int = 0
    neighbors: int = 0
    alerts: Counter[str] = field(default_factory=Counter)  # By rule, and "update".
    nearest: list[float] = field(default_factory=list)  # Of each result that has a neighbour.
    kth: list[float] = field(default_factory=list)  # Of each result that has all k.


@dataclass(frozen=True, slots=True)
class Answered:
    """One chunk, processed. Nothing of it may leave before it is committed."""

    outputs: Sequence[Output]  # In order, after `--emit`.
    replies: Sequence[tuple[Request, Reply]]
    changes: Changes | None  # None unless the dataflow is durable.
    cursors: Mapping[str, bytes]
    standing: Standing
    events: int  # How many arrived in the chunk.
    rejected: int
    began: float  # `time.monotonic()` when the chunk was read.
    failure: str | None = None  # Set when the job must end with this message once the chunk is committed.
    # Under `--strict` a chunk ends at its first rejection. It then has no cursors, and this holds how many events of
    # each partition were taken from it: a rerun must pass over as many.
    cut: Mapping[str, int] | None = None
    chunk: Chunk | None = None  # Only under `--record`.
    tally: Tally = field(default_factory=Tally)
    reference: bool = False  # Whether its events came from `--reference`.
    unfinished: bool = False  # Events are due that it had no room for. Any further chunk takes them up.
