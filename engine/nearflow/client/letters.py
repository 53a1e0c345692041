"""Many events as a series of letters, each small enough that lookups do not queue long behind it."""

import dataclasses
from collections.abc import Iterable, Iterator

from nearflow.chunks import Part, Record, Unreadable
from nearflow.client.mailbox import Letter
from nearflow.formats.reader import sliced
from nearflow.store import inbox

EVENTS = 1024
BYTES = 2**19
# How many letters a bulk sender leaves unanswered: one being scanned while another is being committed.
AHEAD = 2

STANDARD_NAMES = {role: role for role in inbox.ROLES}
ENGINES_NAMES: inbox.Names = {}


def of_part(part: Part, names: inbox.Names, *, writes: bool = True) -> Iterator[Letter]:
    if part.records is not None:
        part = dataclasses.replace(part, records=list(map(inbox.as_sent, part.records)))
    for start, stop in _cuts(part):
        yield Letter(sliced(part, start, stop), names, writes)


def of_records(records: Iterable[Record], names: inbox.Names, *, op: str | None = None) -> Iterator[Letter]:
    """Takes the records as it goes, so they may be more than fit in memory."""
    run: list[Record] = []
    size = 0
    for record in map(inbox.as_sent, records):
        run.append(record)
        size += _size(record)
        if len(run) == EVENTS or size >= BYTES:
            yield Letter(Part(run, op=op), names)
            run, size = [], 0
    if run:
        yield Letter(Part(run, op=op), names)


def _size(record: Record) -> int:
    return len(record.text if isinstance(record, Unreadable) else record)


def _cuts(part: Part) -> Iterator[tuple[int, int]]:
    row_bytes = 0 if part.vectors is None else part.vectors.shape[1] * part.vectors.itemsize
    if part.columns:
        row_bytes += len(inbox.as_json(part.columns)) // len(part)
    start = size = 0
    for stop in range(1, len(part) + 1):
        size += row_bytes if part.records is None else row_bytes + _size(part.records[stop - 1])
        if stop - start == EVENTS or size >= BYTES or stop == len(part):
            yield start, stop
            start, size = stop, 0
