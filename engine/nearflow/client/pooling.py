"""Concurrent lookups as one letter, and its reply split among them.

An entry costs Redis and the engine several times what one more event in it does. Only lookups are pooled: each has a
result or a rejection unless it waits for the watermark, so its share of the reply is certain.
"""

from collections.abc import Hashable, Sequence

import msgspec
import numpy as np
from msgspec import Raw

from nearflow.chunks import Part
from nearflow.client.mailbox import Letter

MOST = 32  # So that the engine can answer one pool while the sender fills another.
_LARGEST_RECORD = 2**16


class _Reply(msgspec.Struct, gc=False):
    outputs: list[Raw]
    first_seq: int
    waiting: int = 0


class _Output(msgspec.Struct, gc=False):
    seq: int


_decode_reply = msgspec.json.Decoder(_Reply).decode
_decode_output = msgspec.json.Decoder(_Output).decode
_encode = msgspec.json.encode


def kind_of(letter: Letter) -> Hashable:
    """Equal for letters that can be pooled."""
    part = letter.part
    if letter.writes or part.records is None or len(part) != 1 or len(part.records[0]) > _LARGEST_RECORD:
        return object()
    return part.op, id(letter.names), part.vectors is not None and (part.vectors.dtype, part.vectors.shape)


def pooled(letters: Sequence[Letter]) -> Letter:
    first = letters[0]
    if len(letters) == 1:
        return first
    records = [record for each in letters for record in each.part.records or ()]
    rows = [each.part.vectors for each in letters if each.part.vectors is not None]
    return first._replace(part=Part(records, np.concatenate(rows) if rows else None, op=first.part.op))


def shares(text: bytes, count: int) -> list[bytes]:
    """The reply that each of `count` pooled letters would have had alone."""
    if count == 1:
        return [text]
    reply = _decode_reply(text)
    own: list[list[Raw]] = [[] for _ in range(count)]
    for output in reply.outputs:
        own[_decode_output(output).seq - reply.first_seq].append(output)
    return [_encode(_Reply(outputs, reply.first_seq + n, int(not outputs))) for n, outputs in enumerate(own)]
