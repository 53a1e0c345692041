"""Outputs as the rows of a table: one for each neighbour, and one for an output that has none."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import UNSET

from nearflow.outputs import Alert, Output, Rejected, Result, encode

COLUMNS = (
    *("type", "seq", "id", "key", "time", "rank", "neighbor", "distance", "attrs"),
    *("rule", "watch", "truncated", "vote", "average", "error", "event"),
)


def as_text(value: Any) -> str | None:
    """Text as it is, and any other value as JSON."""
    if value is None or value is UNSET:
        return None
    return value if isinstance(value, str) else encode(value).decode()


def rows(outputs: Sequence[Output], cell: Callable[[Any], str | None] = as_text) -> Iterator[tuple[Any, ...]]:
    """`cell` spells each value that comes from an event."""
    for output in outputs:
        head = (output.type, output.seq, cell(getattr(output, "id", None)), cell(output.key), cell(output.time))
        if isinstance(output, Rejected):
            yield *head, *[None] * 9, cell(output.error), cell(output.event)
        elif isinstance(output, Alert):
            yield (
                *head,
                None,
                cell(output.neighbor),
                output.distance,
                None,
                output.rule,
                cell(output.watch),
                *[None] * 5,
            )
        else:
            tail: tuple[Any, ...]
            if isinstance(output, Result):
                average = None if output.average is UNSET else output.average
                tail = (None, None, output.truncated or None, cell(output.vote), average, None, None)
            else:
                tail = (None, cell(output.watch), None, None, None, None, None)
            for rank, neighbor in enumerate(output.neighbors, 1):
                yield *head, rank, cell(neighbor.id), neighbor.distance, cell(neighbor.attrs), *tail
            if not output.neighbors:
                yield *head, None, None, None, None, *tail
