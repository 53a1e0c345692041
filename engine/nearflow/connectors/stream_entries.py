"""Entries of the input stream as parts of a chunk."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from nearflow import limits
from nearflow.chunks import Part, Request, Unreadable
from nearflow.connectors.renaming import renamed
from nearflow.formats.reader import unreadable
from nearflow.options import Options
from nearflow.store import inbox
from nearflow.store.line import Entry, milliseconds_of

PARTITION = "stream"
_TEXT_FIELDS = ("op", "group_by", "vote", "average")
_MAY_BE_JSON = re.compile(rb'\s*+(?:[-\d"[{]|true|false|null)')  # Spares most text a parse that fails slowly.
_LATEST_STAMP = 2**62  # A producer may choose any id up to 2**64; a stamp must fit an int64.

_check_json = msgspec.json.Decoder(Raw).decode
_encode = msgspec.json.encode


class _Event(NamedTuple):
    record: bytes | Unreadable
    f32: bytes
    stamp: int
    request: Request | None


class EntryReader:
    """Reads packets, and plain entries of one event each.

    Redis has only text, so a value of a plain entry is read as JSON where it is JSON (`3`, `true`, `[1,2]`, `"3"`)
    and as text otherwise (`drama`, `007`). Ids, keys, names and a vector that is no list or object are always text.
    """

    def __init__(self, options: Options) -> None:
        self._names = inbox.names_of(options)
        self._dense = options.vectors == "dense"
        self._texts = {options.id_field, options.key_field, *_TEXT_FIELDS}

    def parts(self, entries: Sequence[Entry], read_at: int) -> Iterator[Part]:
        read = (self._read(entry, read_at) for entry in entries)
        for _, run in groupby(read, _run_of):
            events = list(run)
            if isinstance(events[0], Part):
                yield events[0]
            else:
                yield _merged([each for each in events if isinstance(each, _Event)], read_at)

    def _read(self, entry: Entry, read_at: int) -> Part | _Event:
        entry_id, flat = entry
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        stamp = min(milliseconds_of(entry_id) * 1000, _LATEST_STAMP)
        request = inbox.request_of(fields)
        try:
            if inbox.EVENTS in fields:
                return self._packet(fields, stamp, read_at, request)
            return _Event(self._record(fields), self._f32(fields), stamp, request)
        except RecursionError:
            error = f"a value is nested deeper than the limit of {limits.DEPTH}"
        except UnicodeDecodeError:
            error = "the entry is not valid UTF-8"
        except ValueError as fault:
            error = str(fault)
        text = b" ".join(each[: limits.KEPT_TEXT_BYTES] for each in flat)
        return _Event(unreadable(error, text), b"", stamp, request)

    def _packet(self, fields: Mapping[bytes, bytes], stamp: int, read_at: int, request: Request | None) -> Part:
        try:
            part, names = inbox.unpack(fields)
        except (ValueError, TypeError, KeyError) as fault:
            raise ValueError(f"the field {inbox.EVENTS.decode()} is for Nearflow's own senders ({fault})") from None
        part = renamed(part, names, self._names)
        stamps = [stamp] * len(part)
        return dataclasses.replace(part, partition=PARTITION, stamps=stamps, read_at=read_at, request=request)

    def _record(self, fields: Mapping[bytes, bytes]) -> bytes:
        if sum(map(len, fields)) + sum(map(len, fields.values())) > limits.LINE_BYTES:
            raise ValueError(f"the entry is over the limit of {limits.LINE_BYTES >> 20} MiB")
        named = ((name.decode(), value) for name, value in fields.items() if name not in (b"f32", inbox.REQUEST))
        return _encode({name: self._value(name, value) for name, value in named})

    def _value(self, name: str, value: bytes) -> Raw | str:
        is_text_vector = name == self._names["vector"] and not value.lstrip().startswith((b"[", b"{", b'"'))
        if name in self._texts or is_text_vector or not _MAY_BE_JSON.match(value):
            return value.decode()
        try:
            return _check_json(value)
        except msgspec.DecodeError:
            return value.decode()

    def _f32(self, fields: Mapping[bytes, bytes]) -> bytes:
        if (raw := fields.get(b"f32")) is None:
            return b""
        if not self._dense:
            raise ValueError("f32 holds a dense vector, and this collection's vectors are not dense")
        if self._names["vector"].encode() in fields:
            raise ValueError(f"the entry has both f32 and {self._names['vector']}")
        if not raw or len(raw) % 4:
            raise ValueError(f"f32 has {len(raw)} bytes; it needs 4 for each value")
        return raw


def _run_of(read: Part | _Event) -> object:
    """Equal for neighbours that can share a part: plain entries that ask for no reply, with as much `f32` each."""
    return len(read.f32) if isinstance(read, _Event) and read.request is None else object()


def _merged(events: Sequence[_Event], read_at: int) -> Part:
    raw = b"".join(event.f32 for event in events)
    return Part(
        records=[event.record for event in events],
        vectors=np.frombuffer(raw, "<f4").reshape(len(events), -1) if raw else None,
        partition=PARTITION,
        stamps=[event.stamp for event in events],
        read_at=read_at,
        request=events[0].request,
    )
