"""The wire form of what our own senders add to a collection's input stream.

A plain entry is one event (see `connectors.stream_entries`). A packet holds many, with their vectors as one raw
matrix; it starts with the reserved field `EVENTS`, their count. An entry of either kind may ask for a reply.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from nearflow.chunks import Part, Record, Request, Unreadable
from nearflow.errors import BadEvent
from nearflow.options import Options
from nearflow.store.keys import Keys
from nearflow.store.wire import Command

EVENTS = b"nearflow:events"
HEADER = b"nearflow:header"
MATRIX = b"nearflow:matrix"
REQUEST = b"nearflow:request"

ROLES = ("id", "vector", "time", "key")
# For some of the roles, the field that holds it. The engine's own options name the rest.
Names: TypeAlias = Mapping[str, str]
# An entry's field names and values, in turn.
Packet: TypeAlias = tuple[bytes, ...]

# A sender numbers its packets upward and sends them in order, so one number tells a retry from a new packet.
_ADD_ONCE = """#!lua
if tonumber(ARGV[1]) <= tonumber(redis.call('GET', KEYS[2]) or 0) then return false end
local entry = redis.call('XADD', KEYS[1], '*', unpack(ARGV, 2))
redis.call('SET', KEYS[2], ARGV[1], 'EX', 3600)
return entry
"""
_REQUEST_FORM = re.compile(rb"([\w-]{1,64}) ([\w-]{1,64})")


class _Header(msgspec.Struct, array_like=True, gc=False):
    records: list[bytes | Unreadable] | None
    columns: bytes | None  # A JSON object of lists.
    matrix: tuple[str, int, int] | None  # The dtype, rows and columns of the field `MATRIX`.
    names: dict[str, str]
    op: str | None
    origin: str
    lines: list[int] | None


def _plain(value: Any) -> Any:
    """What msgspec cannot encode by itself: NumPy's arrays and scalars, and whatever converts to them."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's missing values.
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return (np.datetime_as_string(array) if array.dtype.kind == "M" else array).tolist()
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode_json = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
_encode_header = msgspec.msgpack.Encoder().encode
_decode_header = msgspec.msgpack.Decoder(_Header).decode
_decode_columns = msgspec.json.Decoder(dict[str, list[Any]]).decode


def as_json(value: Any) -> bytes:
    try:
        return _encode_json(value)
    except (TypeError, ValueError, RecursionError) as fault:
        raise BadEvent(f"the event cannot be sent: {fault}") from None


def as_sent(record: Record) -> bytes | Unreadable:
    return record if isinstance(record, bytes | Unreadable) else as_json(record)


def names_of(options: Options) -> dict[str, str]:
    return {role: getattr(options, f"{role}_field") for role in ROLES}


def pack(part: Part, names: Names) -> Packet:
    vectors = part.vectors
    header = _Header(
        records=None if part.records is None else list(map(as_sent, part.records)),
        columns=None if part.columns is None else as_json(part.columns),
        matrix=None if vectors is None else (vectors.dtype.str, vectors.shape[0], vectors.shape[1]),
        names=dict(names),
        op=part.op,
        origin=part.origin,
        lines=None if part.lines is None else list(map(int, part.lines)),
    )
    packet = (EVENTS, b"%d" % len(part), HEADER, _encode_header(header))
    return packet if vectors is None else (*packet, MATRIX, vectors.tobytes())


def events_in(fields: Sequence[bytes]) -> int:
    """How many events an entry holds, with no unpacking."""
    return int(fields[1]) if fields[0] == EVENTS and len(fields[1]) < 9 and fields[1].isdigit() else 1


def unpack(fields: Mapping[bytes, bytes]) -> tuple[Part, Names]:
    """The part that `pack` was given. Raises ValueError, TypeError or KeyError for anything that it did not make."""
    header = _decode_header(fields[HEADER])
    columns = None if header.columns is None else _decode_columns(header.columns)
    vectors = None
    if header.matrix:
        dtype, rows, size = header.matrix
        vectors = np.frombuffer(fields[MATRIX], dtype).reshape(rows, size)
        if vectors.dtype.kind not in "fiub" or not vectors.size:
            raise ValueError("its matrix holds no numbers")
    part = Part(header.records, vectors, columns, op=header.op, origin=header.origin, lines=header.lines)
    rowwise = [header.records, vectors, header.lines, *(columns or {}).values()]
    if not len(part) or any(each is not None and len(each) != len(part) for each in rowwise):
        raise ValueError("its fields do not hold the same number of events")
    return part, header.names


def request_of(fields: Mapping[bytes, bytes]) -> Request | None:
    match = _REQUEST_FORM.fullmatch(fields.get(REQUEST, b""))
    return Request(match[1].decode(), match[2].decode()) if match else None


def asking(packet: Packet, mailbox: str, number: int) -> Packet:
    """The same packet as a request."""
    return (*packet, REQUEST, f"{mailbox} {number}".encode())


def add(keys: Keys, packet: Packet) -> Command:
    """For a packet that changes nothing, so that a repeat does no harm."""
    return ("XADD", keys.events, "*", *packet)


def add_once(keys: Keys, packet: Packet, sender: str, number: int) -> Command:
    return ("EVAL", _ADD_ONCE, 2, keys.events, sent_key(keys, sender), number, *packet)


def sent_key(keys: Keys, sender: str) -> str:
    return keys.of(f"sent:{sender}")
