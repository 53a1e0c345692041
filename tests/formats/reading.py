"""Reads a file into plain events, for tests to compare."""

import json
from contextlib import closing

from nearflow.chunks import Unreadable
from nearflow.connectors.file import FileSource
from nearflow.options import Options


def events_of(chunk):
    """A dict for each event, or `(line, cause)` where it could not be read."""
    for part in chunk.parts:
        for row in range(len(part)):
            if part.records is None:
                fields = {name: column[row] for name, column in (part.columns or {}).items() if column[row] is not None}
                yield fields | {"vector": part.vectors[row].tolist()}
            elif isinstance(record := part.records[row], Unreadable):
                yield part.lines[row], record.error
            else:
                yield json.loads(record) if isinstance(record, bytes) else record


def chunks_of(path, limit=1000, *, cursor=None, **options):
    with closing(FileSource(path, Options.of(**options), cursor=cursor)) as source:
        while True:
            if (chunk := source.read(limit, 5)) is None:
                continue
            assert len(chunk) <= limit
            yield chunk
            if chunk.end:
                return


def read(path, limit=1000, **options):
    return [event for chunk in chunks_of(path, limit, **options) for event in events_of(chunk)]
