"""Many events as a series of letters of bounded size."""

import dataclasses
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from nearflow import limits
from nearflow.chunks import Part, Record, Unreadable
from nearflow.client.mailbox import Letter
from nearflow.formats.reader import sliced, too_long
from nearflow.store import inbox

STANDARD_NAMES = {role: role for role in inbox.ROLES}
ENGINES_NAMES: inbox.Names = {}


class Size(NamedTuple):
    """A letter ends with the event that reaches either bound."""

    events: int
    bytes: int


LARGEST = Size(events=1024, bytes=2**20)


def of_part(part: Part, names: inbox.Names, *, writes: bool = True) -> Iterator[Letter]:
    if part.records is not None:
        part = dataclasses.replace(part, records=list(map(inbox.as_sent, part.records)))
    return cut(Letter(part, names, writes), lambda: LARGEST)


def of_records(records: Iterable[Record], names: inbox.Names, *, op: str | None = None) -> Iterator[Letter]:
    """Takes the records as it goes, so they may be more than fit in memory."""
    run: list[Record] = []
    size = 0
    for record in map(inbox.as_sent, records):
        run.append(record)
        size += _size(record)
        if len(run) == LARGEST.events or size >= LARGEST.bytes:
            yield Letter(Part(run, op=op), names)
            run, size = [], 0
    if run:
        yield Letter(Part(run, op=op), names)


def cut(letter: Letter, most: Callable[[], Size]) -> Iterator[Letter]:
    before = [0, *accumulate(_sizes(letter.part))]
    start, count = 0, len(letter.part)
    while start < count:
        events, size = most()
        stop = min(start + events, bisect_left(before, before[start] + size), count)
        yield letter._replace(part=sliced(letter.part, start, stop))
        start = stop


def bounded(letter: Letter) -> Iterator[Letter]:
    """The same events, but that one past the limit on length goes only as its rejection, and never loads Redis."""
    part, count = letter.part, len(letter.part)
    if sum(_sizes(part)) <= limits.LINE_BYTES:
        yield letter
    elif count > 1:
        for half in (sliced(part, 0, count // 2), sliced(part, count // 2, count)):
            yield from bounded(letter._replace(part=half))
    else:
        text = part.records[0] if part.records else inbox.as_json(part.columns or {})
        refused = too_long(text, "event") if isinstance(text, bytes) else text
        yield letter._replace(part=dataclasses.replace(part, records=[refused], vectors=None, columns=None))


def _sizes(part: Part) -> list[int]:
    """The bytes of each event. Columns that are small in all count in even shares."""
    each = 0 if part.vectors is None else part.vectors.shape[1] * part.vectors.itemsize
    if part.records is not None:
        return [each + _size(record) for record in part.records]
    if part.columns and (total := len(inbox.as_json(part.columns))) > LARGEST.bytes:
        return [each + len(inbox.as_json(row)) for row in zip(*part.columns.values(), strict=True)]
    return [each + (total // len(part) if part.columns else 0)] * len(part)


def _size(record: Record) -> int:
    return len(record.text if isinstance(record, Unreadable) else record)
