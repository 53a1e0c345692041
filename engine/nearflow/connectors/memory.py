"""Chunks from whatever Python code holds: a path, a matrix, or any iterable of events."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Chunk, Part, Record, Source, Unreadable, is_flat
from nearflow.connectors.file import FileSource
from nearflow.errors import UsageError
from nearflow.options import Options

_GATHERING = 0.02  # Seconds after which a slow iterable's events go on without waiting for more.


def _copied(value: Any, depth: int = 0) -> Any:
    """Past the limit on depth the event will be rejected, whatever becomes of it."""
    if isinstance(value, np.ndarray) or (isinstance(value, list) and is_flat(value)):
        return value.copy()
    if depth <= limits.DEPTH and isinstance(value, dict):
        return {name: _copied(each, depth + 1) for name, each in value.items()}
    if depth <= limits.DEPTH and isinstance(value, list):
        return [_copied(each, depth + 1) if isinstance(each, dict | list) else each for each in value]
    return value


def record_of(event: Any) -> Record | None:
    """None for a blank line. Copies what its producer might go on to change."""
    if isinstance(event, Mapping):
        return {name: _copied(each) for name, each in event.items()}
    if isinstance(event, str | bytes):
        return (event.encode(errors="surrogatepass") if isinstance(event, str) else event).strip() or None
    if isinstance(event, list | tuple | np.ndarray):
        return {"vector": _copied(event)}
    return Unreadable(f"an event must be a dict, JSON text or a vector, not {type(event).__name__}", repr(event))


def drained(source: Source, limit: int) -> Iterator[Chunk]:
    with closing(source):
        while True:
            if (chunk := source.read(limit, _GATHERING)) is not None:
                yield chunk
                if chunk.end:
                    return


def parts_of(events: Iterable[Any], limit: int, **origin: Any) -> Iterator[Part]:
    if isinstance(events, Mapping) or not isinstance(events, Iterable):
        raise UsageError(f"events must be a path, a matrix or an iterable of dicts, not {type(events).__name__}")
    if isinstance(events, np.ndarray) and events.ndim == 2 and events.dtype.kind in "biuf":
        step = max(1, min(limit, CHUNK_BYTES // max(1, events[:1].nbytes)))
        return (Part(vectors=events[start : start + step], **origin) for start in range(0, len(events), step))
    return (Part(records, **origin) for records in _gathered(events, limit))


def _gathered(events: Iterable[Any], limit: int) -> Iterator[list[Record]]:
    records: list[Record] = []
    deadline = time.monotonic() + _GATHERING
    for event in events:
        if (record := record_of(event)) is not None:
            records.append(record)
        if len(records) == limit or (records and time.monotonic() > deadline):
            yield records
            records, deadline = [], time.monotonic() + _GATHERING
    if records:
        yield records


def reference_chunks(options: Options, limit: int) -> Iterator[Chunk]:
    """The events of `--reference`, if there is one. A missing file is an error at once."""
    reference = options.reference
    if isinstance(reference, str | os.PathLike):
        source = FileSource(os.fspath(reference), options, reference=True, resumable=False)
        return (Chunk(chunk.parts) for chunk in drained(source, limit))
    parts = () if reference is None else parts_of(reference, limit, op="upsert", reference=True)
    return (Chunk([part]) for part in parts)
