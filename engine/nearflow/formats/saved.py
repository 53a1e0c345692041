"""Reads a file of outputs back."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, TypeAlias

from nearflow import outputs
from nearflow.errors import NearflowError, import_extra
from nearflow.formats import flat
from nearflow.formats.encoders import SEPARATORS
from nearflow.formats.feed import Feed
from nearflow.formats.names import format_of

# An output in its JSON form, and the line or row at which it starts.
Saved: TypeAlias = tuple[int, dict[str, Any]]

_TYPES = {"seq": int, "rank": int, "distance": float, "average": float, "truncated": bool}


def is_table(path: str) -> bool:
    return format_of(path) in ("parquet", *SEPARATORS)


def read_outputs(path: str, *, as_table: bool) -> Iterator[Saved]:
    """A table has `time`, `vote` and `attrs` as text. With `as_table`, so has JSON Lines."""
    kind = format_of(path)
    with closing(Feed(path)) as feed:
        if kind == "parquet":
            yield from _gathered(_parquet_rows(feed))
        elif kind in SEPARATORS:
            yield from _gathered(_text_rows(feed, SEPARATORS[kind]))
        else:
            for number, output in _json_lines(feed):
                rows = ((number, dict(zip(flat.COLUMNS, row, strict=True))) for row in flat.rows([output]))
                yield from _gathered(rows) if as_table else [(number, output.to_dict())]


def _lines(feed: Feed) -> Iterator[bytes]:
    """Outputs may be longer than an event may."""
    while feed.more(math.inf):
        end = feed.buffer.rfind(b"\n") + 1
        yield from io.BytesIO(feed.buffer[:end])
        feed.drop(end)
    yield bytes(feed.buffer)


def _json_lines(feed: Feed) -> Iterator[tuple[int, outputs.Output]]:
    for number, line in enumerate(_lines(feed), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield number, outputs.decode(text)
        except (ValueError, RecursionError) as fault:
            raise NearflowError(f"{feed.name}, line {number}: not an output of Nearflow: {fault}") from None


def _text_rows(feed: Feed, separator: str) -> Iterator[Saved]:
    reader = csv.reader((line.decode("utf-8-sig") for line in _lines(feed)), delimiter=separator)
    try:
        if tuple(next(reader, ())) != flat.COLUMNS:
            raise ValueError("it has other columns")
        for row in filter(None, reader):
            cells = zip(flat.COLUMNS, row, strict=True)
            yield reader.line_num, {name: _TYPES.get(name, _unguarded)(cell) for name, cell in cells if cell}
    except (ValueError, csv.Error) as fault:
        raise NearflowError(f"{feed.name}, line {reader.line_num}: not an output of Nearflow: {fault}") from None


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'")


def _parquet_rows(feed: Feed) -> Iterator[Saved]:
    pa, pq = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        table = pq.ParquetFile(feed.file)
        if tuple(table.schema_arrow.names) != flat.COLUMNS:
            raise ValueError("it has other columns")
        yield from enumerate((row for batch in table.iter_batches(4096) for row in batch.to_pylist()), 1)
    except (pa.ArrowException, OSError, ValueError) as fault:
        raise NearflowError(f"{feed.name} is not a Parquet output of Nearflow: {fault}") from None


def _gathered(rows: Iterable[Saved]) -> Iterator[Saved]:
    """Join the rows of each output."""
    current: Saved | None = None
    for number, row in rows:
        fields = {name: value for name, value in row.items() if value not in (None, "")}
        rank = fields.pop("rank", None)
        moved = {"id": "neighbor", "distance": "distance", "attrs": "attrs"} if rank else {}
        neighbors = [{ours: fields.pop(name) for ours, name in moved.items() if name in fields}] if rank else []
        if current and rank and rank > 1:
            current[1].setdefault("neighbors", []).extend(neighbors)
            continue
        if current:
            yield current
        current = number, fields | ({"neighbors": neighbors} if fields.get("type") in ("result", "update") else {})
    if current:
        yield current
