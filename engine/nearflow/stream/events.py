"""An event whose form has been checked."""

from typing import Any, Final

from msgspec import Struct

from nearflow.index.queries import NEVER
from nearflow.outputs import Time

NO_TIME: Final = -(2**62)  # Before every time, and the clock's first value.

UPSERT, OBSERVE, QUERY, DELETE, WATCH, UNWATCH, TICK, REJECTED = (
    "upsert observe query delete watch unwatch tick rejected".split()  # noqa: SIM905
)


class SearchOptions(Struct, omit_defaults=True):
    """The rarer options of a query, an observe or a watch."""

    radius: float | None = None
    open_ended: bool = False  # A radius with no k.
    exclude: list[str] = []
    where: dict[str, Any] | None = None
    like: list[str] = []
    unlike: list[str] = []
    group_by: str | None = None
    diversity: float | None = None
    include: list[str] | None = None
    vote: str | None = None
    average: str | None = None
    cooldown: int = 0

    @property
    def reads_attributes(self) -> bool:
        return (self.group_by, self.include, self.vote, self.average) != (None, None, None, None)

    @property
    def shapes_result(self) -> bool:
        return self.open_ended or self.diversity is not None or self.reads_attributes


class Event(Struct, omit_defaults=True, gc=False):
    """Times are in microseconds. Events that wait, and watches, are stored in this form."""

    op: str = REJECTED
    seq: int = 0
    id: str = ""  # Empty when it has none, until the sequencer gives it one.
    key: str | None = None
    time: int = NO_TIME
    given_time: Time | None = None
    expires: int = NEVER
    vector: bytes = b""  # As `Packing` lays it out.
    size: int = 0  # Values or bits; 0 where there is no vector or a sparse one.
    attrs: bytes | None = None  # A JSON object.
    k: int = 0
    search: SearchOptions | None = None
    error: str = ""
    text: str = ""  # Only where the event is rejected, or may yet be once it is processed.
    line: int = 0  # Likewise: its line in a file.
    turn: int = NO_TIME  # While it waits: the watermark at which it is processed.

    def reject(self, error: str) -> None:
        """The first cause stands."""
        self.op, self.error = REJECTED, self.error or error
