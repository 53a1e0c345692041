"""Many events as a series of letters of bounded size."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nearflow.chunks import Part, Record, Unreadable
from nearflow.client.mailbox import Letter
from nearflow.formats.reader import sliced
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
    return cut(Letter(part, names, writes), LARGEST)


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


def cut(letter: Letter, most: Size) -> Iterator[Letter]:
    part, count = letter.part, len(letter.part)
    row_bytes = 0 if part.vectors is None else part.vectors.shape[1] * part.vectors.itemsize
    if part.columns:
        row_bytes += len(inbox.as_json(part.columns)) // count
    start = size = 0
    for stop in range(1, count + 1):
        size += row_bytes if part.records is None else row_bytes + _size(part.records[stop - 1])
        if stop - start == most.events or size >= most.bytes or stop == count:
            yield letter._replace(part=sliced(part, start, stop))
            start, size = stop, 0


def _size(record: Record) -> int:
    return len(record.text if isinstance(record, Unreadable) else record)
