"""Resuming inside a chunk that `--strict` cut short.

Such a chunk moves no cursor. The checkpoint counts the events that were taken from each partition instead, and the
next run passes over as many. The count still to pass over travels with each chunk, like a cursor.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import msgspec

from nearflow.chunks import Chunk
from nearflow.formats.reader import sliced

CURSOR = "cut"


def decode(cursor: bytes | None) -> Counter[str]:
    return Counter(msgspec.json.decode(cursor or b"{}", type=dict[str, int]))


def encode(counts: Mapping[str, int]) -> bytes:
    return msgspec.json.encode({partition: count for partition, count in counts.items() if count})


def pass_over(chunk: Chunk, counts: Counter[str]) -> Chunk:
    """The chunk without the events that were already taken, which are subtracted from `counts`."""
    if not any(counts[part.partition] for part in chunk.parts):
        return chunk
    parts = []
    for part in chunk.parts:
        taken = min(counts[part.partition], len(part))
        counts[part.partition] -= taken
        if taken < len(part):
            parts.append(sliced(part, taken, len(part)) if taken else part)
    return dataclasses.replace(chunk, parts=parts, cursors={**chunk.cursors, CURSOR: encode(counts)})
