"""A run's options, its starting snapshot and its events as they arrived.

The file is a series of frames: an 8-byte tag, an 8-byte length and MessagePack. It holds data only: nothing in it is
unpickled or imported.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.msgpack import Ext

from nearflow.answers import Answered
from nearflow.chunks import Chunk, Part, Snapshot, Unreadable
from nearflow.errors import NearflowError, UsageError
from nearflow.formats.feed import Feed
from nearflow.formats.reader import sliced
from nearflow.options import DECLARED, Options, flag, microseconds

MAGIC = b"\x89NEARFLW"
VERSION = 1

_CHUNK = b"\x89NEARCHK"
_PREFIX = struct.Struct("<8sQ")
_FRAME_BYTES = 2**31
_ARRAY, _LONG = 1, 2
# What shapes the outputs. Addresses, credentials and paths stay out.
_RECORDED = [
    name
    for name, declared in DECLARED.items()
    if declared.memory != "none"
    and declared.group in ("search", "input", "time", "alerts", "output")
    and name not in ("format", "header_line", "idle")
]


class _Header(Struct):
    version: int
    options: dict[str, Any]


class _Part(Struct, omit_defaults=True):
    records: list[bytes | dict[Any, Any] | Unreadable] | None = None
    vectors: Any = None
    columns: dict[str, Any] | None = None
    op: str | None = None
    reference: bool = False
    origin: str = ""
    lines: Any = None
    partition: str = ""
    stamps: Any = None
    read_at: int | None = None


class _Frame(Struct, omit_defaults=True):
    parts: list[_Part] = []
    active: list[str] | None = None
    release: bool = False
    snapshot: Snapshot | None = None
    seq: int | None = None  # Of its first event.


def header(options: Options) -> bytes:
    """How a recording starts. A frame for each snapshot follows, then one for each commit."""
    return _framed(MAGIC, _Header(VERSION, _settings(options)))


def frame(chunk: Chunk, seq: int | None = None) -> bytes:
    parts = [_Part(*(getattr(part, name) for name in _Part.__struct_fields__)) for part in chunk.parts]
    active = None if chunk.active is None else sorted(chunk.active)
    return _framed(_CHUNK, _Frame(parts, active, chunk.releases, chunk.snapshot, seq))


def answered(batch: Answered) -> bytes:
    """The frame for what the dataflow took from a chunk."""
    chunk = batch.chunk
    assert chunk is not None, "the dataflow keeps its chunks under --record"
    if batch.cut is not None:
        left, parts = sum(batch.cut.values()), []
        for part in chunk.parts:
            parts.append(sliced(part, 0, left))
            left -= len(parts[-1])
        chunk = Chunk([part for part in parts if len(part)], active=chunk.active)
    if not (chunk.parts or chunk.releases or chunk.active is not None):
        return b""
    return frame(chunk, batch.standing.seq - len(chunk))


def check_continues(path: str, options: Options) -> None:
    """Refuse to add to a recording under other options, since a replay has only one set."""
    feed = Feed(path)
    try:
        recorded = read_header(feed)
    finally:
        feed.close()
    now = _settings(options)
    for name in _RECORDED:
        if _encode(recorded.get(name)) != _encode(now.get(name)):
            raise UsageError(f"{path} was recorded with another {flag(name)}; name a new file for --record")


def read_header(feed: Feed) -> dict[str, Any]:
    """The options of the recording, as `Options.of` takes them."""
    found = _next(feed, MAGIC, _Header)
    # A covariance is recorded as its values. Text there would name a file to open.
    if found is None or found.version != VERSION or isinstance(found.options.get("covariance"), str):
        raise NearflowError(f"{feed.name} is not a recording that this release can read")
    return {name: value for name, value in found.options.items() if name in _RECORDED}


def read_chunks(feed: Feed) -> Iterator[Chunk]:
    """What follows the header. No chunk has `end`."""
    seq = None
    while (found := _next(feed, _CHUNK, _Frame)) is not None:
        parts = [Part(**msgspec.structs.asdict(part)) for part in found.parts]
        active = None if found.active is None else frozenset(found.active)
        chunk = Chunk(parts, active=active, release=found.release, snapshot=found.snapshot)
        if found.seq is not None:
            if seq not in (None, found.seq):
                raise NearflowError(f"{feed.name} lacks the events from seq {seq} on: a run without --record took them")
            seq = found.seq + len(chunk)
        yield chunk


def _settings(options: Options) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in _RECORDED}
    values["metric"] = getattr(options.metric, "name", options.metric)
    return {
        name: f"{microseconds(value)}e-6" if isinstance(value, timedelta) else value
        for name, value in values.items()
        if value is not None
    }


def _framed(tag: bytes, content: Struct) -> bytes:
    try:
        body = _encode(content)
    except OverflowError:
        body = _encode(_without_long_integers(content))
    return _PREFIX.pack(tag, len(body)) + body


def _next(feed: Feed, tag: bytes, kind: type[Struct]) -> Any:
    damaged = f"{feed.name} is cut short or damaged at byte {feed.position:,}"
    if not feed.fill(_PREFIX.size, math.inf):
        if feed.buffer:
            raise NearflowError(damaged)
        return None
    found, size = _PREFIX.unpack_from(feed.buffer)
    if found != tag or size > _FRAME_BYTES or not feed.fill(_PREFIX.size + size, math.inf):
        raise NearflowError(damaged)
    body = feed.buffer[_PREFIX.size : _PREFIX.size + size]
    feed.drop(_PREFIX.size + size)
    try:
        return msgspec.msgpack.decode(body, type=kind, ext_hook=_from_ext)
    except (ValueError, TypeError, RecursionError):
        raise NearflowError(damaged) from None


def _to_basic(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return Ext(_ARRAY, _encode((value.dtype.str, value.shape, value.tobytes())))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)


def _without_long_integers(value: Any) -> Any:
    """MessagePack's integers stop at 64 bits; JSON's do not."""
    if isinstance(value, Struct):
        return type(value)(*map(_without_long_integers, msgspec.structs.astuple(value)))
    if isinstance(value, Mapping):
        return {name: _without_long_integers(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_long_integers, value))
    return Ext(_LONG, hex(value).encode()) if isinstance(value, int) and value.bit_length() > 63 else value


def _from_ext(code: int, data: memoryview) -> Any:
    if code == _LONG:
        return int(bytes(data), 16)
    dtype, shape, values = msgspec.msgpack.decode(data, type=tuple[str, list[int], bytearray])
    return np.frombuffer(values, dtype).reshape(shape)


def _encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_to_basic)
