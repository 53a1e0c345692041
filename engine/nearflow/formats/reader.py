"""What the reader of every input format does."""

import dataclasses
from typing import Any, Protocol

from msgspec import Struct

from nearflow import limits
from nearflow.chunks import Part, Unreadable


class Mark(Struct, frozen=True, array_like=True):
    """How far a file has been read. Collections store it, so fields may only be added, at the end."""

    position: int  # In bytes, or in rows for a binary format.
    line: int  # The number of the next line or row.
    digest: int  # Of all that comes before `position`.
    sampled: int = 0  # How many bytes a table's columns were judged by. A longer file must not be judged anew.


class Reader(Protocol):
    @property
    def ended(self) -> bool: ...

    def read(self, limit: int, wait: float) -> list[Part]:
        """At most `limit` events, with their `lines`; none at the end, or when none came within `wait` seconds."""

    def mark(self) -> Mark:
        """The place after the last part that was read."""

    def resume(self, mark: Mark) -> bool:
        """Move from the start to a mark. False if the file before it is not what it was."""

    def progress(self) -> float | None: ...


def unreadable(cause: str, data: bytes | bytearray) -> Unreadable:
    """With as much of its text as a rejection shows."""
    return Unreadable(cause, data[: limits.KEPT_TEXT_BYTES].decode(errors="replace"))


def too_long(data: bytes | bytearray, what: str) -> Unreadable:
    return unreadable(f"the {what} is longer than the limit of {limits.LINE_BYTES // 2**20} MiB", data)


def sliced(part: Part, start: int, stop: int) -> Part:
    """Some of a part's events."""
    if start == 0 and stop >= len(part):
        return part
    rows = {name: getattr(part, name) for name in ("records", "vectors", "lines", "stamps")}
    cut: dict[str, Any] = {name: values[start:stop] for name, values in rows.items() if values is not None}
    columns = part.columns and {name: values[start:stop] for name, values in part.columns.items()}
    return dataclasses.replace(part, columns=columns, **cut)
