"""Outputs as the rows of a table: one for each neighbour, and one for an output that has none."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from msgspec import UNSET

from nearflow.outputs import Alert, Output, Rejected, Result, encode

# A row is its output's head, what it says of one neighbour, and its output's tail.
HEAD = ("type", "seq", "id", "key", "time")
MIDDLE = ("rank", "neighbor", "distance", "attrs")
TAIL = ("rule", "watch", "truncated", "vote", "average", "error", "event")
COLUMNS = (*HEAD, *MIDDLE, *TAIL)

Cells: TypeAlias = tuple[Any, ...]
# Spells each value that comes from an event.
Speller: TypeAlias = Callable[[Any], str | None]


def as_text(value: Any) -> str | None:
    """Text as it is, and any other value as JSON."""
    if value is None or value is UNSET:
        return None
    return value if isinstance(value, str) else encode(value).decode()


def rows(outputs: Sequence[Output], cell: Speller = as_text) -> Iterator[Cells]:
    for output in outputs:
        before, after = head(output, cell), tail(output, cell)
        yield from [before + middle + after for middle in middles(output, cell)]


def head(output: Output, cell: Speller = as_text) -> Cells:
    return output.type, output.seq, cell(getattr(output, "id", None)), cell(output.key), cell(output.time)


def middles(output: Output, cell: Speller = as_text) -> list[Cells]:
    if isinstance(output, Alert):
        return [(None, cell(output.neighbor), output.distance, None)]
    if isinstance(output, Rejected) or not output.neighbors:
        return [(None, None, None, None)]
    return [
        (rank, cell(each.id), each.distance, None if each.attrs is None else cell(each.attrs))
        for rank, each in enumerate(output.neighbors, 1)
    ]


def tail(output: Output, cell: Speller = as_text) -> Cells:
    if isinstance(output, Result):
        average = None if output.average is UNSET else output.average
        return None, None, output.truncated or None, cell(output.vote), average, None, None
    if isinstance(output, Rejected):
        return None, None, None, None, None, cell(output.error), cell(output.event)
    return getattr(output, "rule", None), cell(output.watch), None, None, None, None, None
