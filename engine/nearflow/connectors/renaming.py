"""Events under one sender's field names, put under the engine's."""

import dataclasses
from collections.abc import Mapping

import msgspec
from msgspec import Raw

from nearflow.chunks import Part, Record
from nearflow.store.inbox import Names

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_attrs = msgspec.json.Decoder(dict[str, Raw] | None).decode
_encode = msgspec.json.encode


def renamed(part: Part, theirs: Names, ours: Names) -> Part:
    moves = {theirs[role]: name for role, name in ours.items() if theirs.get(role, name) != name}
    if not moves:
        return part
    records = part.records
    if part.columns:
        rows = zip(*part.columns.values(), strict=True)
        records = [_encode(dict(zip(part.columns, row, strict=True))) for row in rows]
    if records is None:
        return part
    return dataclasses.replace(part, records=[_moved(record, moves) for record in records], columns=None)


def _moved(record: Record, moves: Mapping[str, str]) -> Record:
    if not isinstance(record, bytes):
        return record
    try:
        fields = _decode_fields(record)
        # An attribute that has the name of one of the engine's fields must stay an attribute.
        displaced = {name: fields.pop(name) for name in moves.values() if name in fields and name not in moves}
        if displaced:
            fields["attrs"] = Raw(_encode(displaced | (_decode_attrs(fields.get("attrs", b"null")) or {})))
    except (ValueError, RecursionError):
        return record  # The dataflow rejects it, with the cause.
    return _encode({moves.get(name, name): value for name, value in fields.items()})
