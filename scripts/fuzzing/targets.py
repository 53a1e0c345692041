"""Each target takes any bytes, and raises only where a parser is wrong."""

import contextlib
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from typing import Any
from unittest import mock

import numpy as np

from nearflow import outputs
from nearflow.chunks import Chunk, Part
from nearflow.connectors.stream_entries import EntryReader
from nearflow.errors import BadEvent, NearflowError
from nearflow.formats import json_array
from nearflow.formats.tables.scan import Scanner
from nearflow.options import Options, duration
from nearflow.prepared import with_metric
from nearflow.stream.core import Core
from nearflow.stream.decode import Decoder
from nearflow.stream.packing import Packing
from nearflow.stream.times import instant, shown
from tests.formats.reading import chunks_of, events_of, read
from tests.index.test_filters import holds

_VALUES = [0, 1, 1.0, -2.5, 2**53 + 1, 1e300, "", "1", "x", True, False, [], [1, "x"], [[1]], {"a": 1}]
_ITEMS = [{}, *({"a": a, "b": b} for a, b in zip(_VALUES, reversed(_VALUES), strict=True))]
_NOT_JSON = object()


@cache
def _options(kind: str) -> Options:
    return with_metric(Options.of(vectors=kind, metric="euclidean" if kind == "dense" else "jaccard", window=20))


def _loaded(text: bytes) -> Any:
    """As the json module reads it, less its NaN and Infinity."""
    try:
        return json.loads(text.decode(errors="replace"), parse_constant=int)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _decoded(parts: Sequence[Part], kind: str) -> list[Any]:
    events = [event for events in Decoder(_options(kind)).decode(Chunk(parts)).events for event in events]
    for event in events:
        # Whole numbers are packed a byte each, but only where all those beside them can be.
        if kind == "dense" and event.vector:
            event.vector = Packing(kind, "float32").unpack([event.vector], event.size)[0].tolist()
    return [event.error or event for event in events]


def _processed(parts: Sequence[Part], kind: str) -> list[Any]:
    answered = Core(_options(kind)).process(Chunk(parts))
    return [json.loads(outputs.encode(output)) for output in answered.outputs]


def events(data: bytes) -> None:
    """Lines decode together as they do alone, and as the json module has them; the core takes what is left."""
    lines = [line for line in data.split(b"\n") if line.strip()]
    for kind in ("dense", "sparse", "bits") if lines else ():
        together = _decoded([Part(lines)], kind)
        assert together == [_decoded([Part([line])], kind)[0] for line in lines]
        for fields, event in zip(map(_loaded, lines), together, strict=True):
            if isinstance(event, str):
                continue
            assert isinstance(fields, dict)
            if kind == "dense" and event.vector:
                assert event.vector == np.array(fields["vector"], np.float64).astype(np.float32).tolist()
        if not all(isinstance(event, str) for event in together):
            _processed([Part(lines)], kind)


def _passes(where: dict[str, Any], attrs: dict[str, Any]) -> bool:
    def clause(name: str, test: Any) -> bool:
        if name == "$not":
            return not _passes(test, attrs)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(_passes(each, attrs) for each in test)
        return all(
            holds(attrs.get(name), *each) for each in (test if isinstance(test, dict) else {"$eq": test}).items()
        )

    return all(clause(*each) for each in where.items())


def filters(data: bytes) -> None:
    """A filter is rejected, or lets through what a plain reading of it does."""
    lookup = b'{"op":"query","vector":[0],"k":99,"where":%b}' % data
    if not isinstance(where := _loaded(data), dict) or isinstance(_decoded([Part([lookup])], "dense")[0], str):
        return
    items = [{"op": "upsert", "id": n, "vector": [n], "attrs": attrs} for n, attrs in enumerate(_ITEMS)]
    (result,) = _processed([Part([*items, lookup])], "dense")
    assert [int(each["id"]) for each in result["neighbors"]] == [n for n, a in enumerate(_ITEMS) if _passes(where, a)]


def times(data: bytes) -> None:
    """A duration or time survives being written out, and a number of seconds is what arithmetic says."""
    text, number = data.decode(errors="replace"), _loaded(data)
    with contextlib.suppress(ValueError):
        span = duration(text)
        assert span.days >= 0
        assert span.days > 10_000 or duration(span) == span  # Past that, a float has no microseconds.
    with contextlib.suppress(BadEvent):
        moment = instant(text, "s")
        assert instant(shown(moment), "s") == moment
    if type(number) in (int, float) and abs(number) < math.inf:
        with contextlib.suppress(BadEvent):
            assert instant(number, "s") == round(Fraction(repr(number)) * 10**6)


def entries(data: bytes) -> None:
    """A line is an entry, with zero bytes between its names and values. They read together as they do alone."""
    fields = [line.split(b"\0") for line in data.split(b"\n")]
    stream = [(b"1-%d" % n, each[: len(each) // 2 * 2]) for n, each in enumerate(fields) if len(each) > 1]
    reader = EntryReader(_options("dense"))
    parts = list(reader.parts(stream, 10**15))
    alone = [part for entry in stream for part in reader.parts([entry], 10**15)]
    assert _decoded(parts, "dense") == _decoded(alone, "dense")
    _processed(parts, "dense")


@contextlib.contextmanager
def _file(data: bytes, suffix: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:
        file.write(data)
        file.flush()
        yield file.name


def _records(path: str, limit: int, cursor: bytes | None = None) -> list[Any]:
    parts = [part for chunk in chunks_of(path, limit, cursor=cursor) for part in chunk.parts]
    return [each for part in parts for each in zip(part.records, part.lines, strict=True)]


def arrays(data: bytes) -> None:
    """An array has the json module's elements, in blocks of any size and from any checkpoint."""
    elements = _loaded(data)
    is_array = isinstance(elements, list) and all(isinstance(each, list | dict) for each in elements[:1])
    with _file(data, ".json") as path:
        try:
            whole = _records(path, 1000)
        except NearflowError:
            assert not is_array
            return
        with mock.patch.object(json_array, "BLOCK_BYTES", 3):
            first, *_ = chunks_of(path, 1)
            assert whole[len(first) :] == _records(path, 2, first.cursors["input"])
    if is_array:
        wanted = [{"vector": each} if isinstance(each, list) else each for each in elements]
        assert [_loaded(record) for record, _ in whole] == wanted


def tables(data: bytes) -> None:
    """A table reads the fast way as it does the careful way, in chunks of any size and from a checkpoint."""
    with _file(data, ".csv") as path:
        try:
            whole = repr(read(path))
        except NearflowError:
            return
        with mock.patch.object(Scanner, "scan", return_value=None):
            assert repr(read(path)) == whole
        first, *_ = chunks_of(path, 1)
        assert repr([*events_of(first), *read(path, 2, cursor=first.cursors["input"])]) == whole
        _decoded([part for chunk in chunks_of(path) for part in chunk.parts], "dense")


TARGETS = {target.__name__: target for target in (events, filters, times, entries, arrays, tables)}
