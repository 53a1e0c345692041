"""Many events as a series of letters, each small enough that lookups do not queue long behind it."""

import dataclasses
from collections.abc import Iterable, Iterator

from nearflow.chunks import Part, Record, Unreadable
from nearflow.client.mailbox import Letter
from nearflow.store import inbox

EVENTS = 1024
BYTES = 2**19
# How many letters a bulk sender leaves unanswered: one being scanned while another is being committed.
AHEAD = 2

STANDARD_NAMES = {role: role for role in inbox.ROLES}


def of_part(part: Part, names: inbox.Names, *, writes: bool = True) -> Iterator[Letter]:
    if part.records is not None:
        part = dataclasses.replace(part, records=list(map(inbox.as_sent, part.records)))
    for rows in _cuts(part):
        yield Letter(inbox.pack(_rows_of(part, rows), names), writes)


def of_records(records: Iterable[Record], names: inbox.Names, *, op: str | None = None) -> Iterator[Letter]:
    """Takes the records as it goes, so they may be more than fit in memory."""
    run: list[Record] = []
    size = 0
    for record in map(inbox.as_sent, records):
        run.append(record)
        size += _size(record)
        if len(run) == EVENTS or size >= BYTES:
            yield Letter(inbox.pack(Part(run, op=op), names))
            run, size = [], 0
    if run:
        yield Letter(inbox.pack(Part(run, op=op), names))


def _size(record: Record) -> int:
    return len(record.text if isinstance(record, Unreadable) else record)


def _cuts(part: Part) -> Iterator[slice]:
    row_bytes = 0 if part.vectors is None else part.vectors.shape[1] * part.vectors.itemsize
    start = size = 0
    for stop in range(1, len(part) + 1):
        size += row_bytes if part.records is None else row_bytes + _size(part.records[stop - 1])
        if stop - start == EVENTS or size >= BYTES or stop == len(part):
            yield slice(start, stop)
            start, size = stop, 0


def _rows_of(part: Part, rows: slice) -> Part:
    return dataclasses.replace(
        part,
        records=None if part.records is None else part.records[rows],
        vectors=None if part.vectors is None else part.vectors[rows],
        columns=None if part.columns is None else {name: values[rows] for name, values in part.columns.items()},
        lines=None if part.lines is None else part.lines[rows],
    )
