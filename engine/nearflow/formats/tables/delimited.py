"""Events from CSV and TSV."""

import contextlib
import csv
import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from nearflow import limits
from nearflow.chunks import Part, Unreadable
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark, unreadable
from nearflow.formats.tables import cells
from nearflow.formats.tables.dialect import Dialect, dialect_of, split
from nearflow.formats.tables.events import named_values, parts_of
from nearflow.formats.tables.layout import layout_of, takes_text
from nearflow.formats.tables.quoted import QuotedLines
from nearflow.formats.tables.scan import Scanner
from nearflow.options import Options

_HEAD_BYTES, _HEAD_LINES = 2**18, 20
_SETTLE_SECONDS = 0.2
_FEW = 8
_EMPTY_CELLS = b' ,;|"\t\r\n'
_TOTALS = re.compile(rb'[\s,;|"]*+(grand )?(totals?|sum):?[ "]*[,;|\t]', re.IGNORECASE)


class Delimited:
    """Judges the table by its head, then reads it."""

    def __init__(self, feed: Feed, options: Options) -> None:
        self._feed, self._options = feed, options
        self._lines = QuotedLines(feed)
        self._rows: _Rows | None = None
        self._sampled = 0

    @property
    def ended(self) -> bool:
        return self._lines.ended

    def read(self, limit: int, wait: float) -> list[Part]:
        if self._rows is None:
            self._judge(self._head(wait))
            if self._rows is None and not self._feed.ended:
                return []
        while True:
            lines, numbers = self._lines.take(limit, wait)
            if self.ended:
                self._doubt_totals(lines, numbers)
            parts = self._rows.parts(lines, numbers) if self._rows else []
            if parts or not lines:
                return parts

    def mark(self) -> Mark:
        """A table that has only its header so far is read from its start again."""
        return msgspec.structs.replace(self._lines.mark(), sampled=self._sampled) if self._rows else Mark(0, 1, 0)

    def resume(self, mark: Mark) -> bool:
        if not mark.sampled:
            self._judge(self._head(0) if self._feed.regular else 0)
            return mark.position == 0
        self._feed.fill(mark.sampled, 0 if self._feed.regular else math.inf)
        self._judge(mark.sampled)
        return self._lines.resume(mark)

    def progress(self) -> float | None:
        return self._feed.progress()

    def _doubt_totals(self, lines: list[bytes | Unreadable], numbers: Sequence[int]) -> None:
        """Such a row is still read. It may be an item of that name, and a file that grows has no last row."""
        for line, number in zip(reversed(lines), reversed(numbers), strict=True):
            if isinstance(line, Unreadable) or line.strip(_EMPTY_CELLS):
                if isinstance(line, bytes) and _TOTALS.match(line):
                    doubt = "this looks like a row of totals, but is read as an event"
                    logging.getLogger("nearflow").warning("warning: %s, line %d: %s", self._feed.name, number, doubt)
                return

    def _head(self, wait: float) -> int:
        """How many bytes to judge by: 0 while a pipe or a followed file has yet to give more than a header."""
        feed, size = self._feed, _HEAD_BYTES
        feed.more(wait)
        pause = 0 if feed.regular and not feed.follow else min(wait, _SETTLE_SECONDS)
        while feed.fill(size, pause) and feed.buffer.count(b"\n", 0, size) < _HEAD_LINES and size < limits.LINE_BYTES:
            size *= 4
        if feed.ended and len(feed.buffer) <= size:
            return len(feed.buffer)
        whole = max(feed.buffer.rfind(b"\n", 0, size), feed.buffer.rfind(b"\r", 0, size)) + 1
        if len(feed.buffer) >= size:
            return whole or size
        return whole if len(feed.buffer[:whole].strip().splitlines()) > 1 else 0

    def _judge(self, size: int) -> None:
        head = self._feed.buffer[:size].decode("utf-8-sig", errors="replace")
        dialect = dialect_of(head, self._options, self._feed.name)
        if dialect and any(column.holds != "other" for column in dialect.columns):
            self._rows, self._sampled = _Rows(dialect, self._options, self._feed.name), size


class _Rows:
    def __init__(self, dialect: Dialect, options: Options, file: str) -> None:
        self._dialect, self._options = dialect, options
        self._names = [column.name for column in dialect.columns]
        self._layout = layout = layout_of(dialect.columns, options, file)
        self._readers = {at: self._cell_reader(name, at) for at, name in layout.fields.items()}
        self._scanner = Scanner(dialect.separator, len(self._names), layout, dialect.decimal_comma)
        has_numbers = layout.coordinates or layout.vector is not None
        self._scans = bool(self._scanner.applies and has_numbers and options.vectors == "dense")

    def parts(self, lines: Sequence[bytes | Unreadable], numbers: Sequence[int]) -> list[Part]:
        above = sum(number < self._dialect.first_line for number in numbers[: self._dialect.first_line])
        lines, numbers = lines[above:], numbers[above:]
        if not lines:
            return []
        if (parts := self._scanned(lines, numbers)) is not None:
            return parts
        # One odd row should not slow all the others. Where the first is odd too, all are likely to be.
        if len(lines) > _FEW and self._scanned(lines[:1], numbers[:1]) is not None:
            half = len(lines) // 2
            return self.parts(lines[:half], numbers[:half]) + self.parts(lines[half:], numbers[half:])
        rows = [(row, number) for line, number in zip(lines, numbers, strict=True) if (row := self._careful(line))]
        if not rows:
            return []
        vectors = [vector for (vector, _), _ in rows]
        columns = self._columns(list(zip(*(row for (_, row), _ in rows), strict=False)))
        return parts_of(vectors, columns, [number for _, number in rows], self._layout, self._options)

    def _scanned(self, lines: Sequence[Any], numbers: Sequence[int]) -> list[Part] | None:
        if not self._scans or Unreadable in map(type, lines) or (scanned := self._scanner.scan(lines)) is None:
            return None
        vectors, texts = scanned
        return parts_of(vectors, self._columns(texts), numbers, self._layout, self._options)

    def _columns(self, texts: Sequence[Sequence[str]]) -> dict[str, list[Any]]:
        """The fields, from the cells of each of the table's columns."""
        fields = self._layout.fields
        return {name: list(map(self._readers[at], map(str.strip, texts[at]))) for at, name in fields.items()}

    def _cell_reader(self, name: str, at: int) -> Callable[[str], Any]:
        options, decimal_comma = self._options, self._dialect.decimal_comma
        if name in (options.id_field, options.key_field, "op", "group_by", "vote", "average"):
            return lambda cell: cell or None
        if name == options.time_field:
            return lambda cell: cells.time(cell, decimal_comma)
        if name == "k":  # pandas prints 3 as 3.0 in a column that has gaps.
            return lambda cell: cells.value(cell.removesuffix(".0"), decimal_comma)
        if self._dialect.columns[at].holds == "text":
            return cells.text_value
        return lambda cell: cells.value(cell, decimal_comma)

    def _careful(self, line: bytes | Unreadable) -> tuple[Any, list[str]] | None:
        """A row's vector, or why it cannot be read, and its cells. None for a row of empty cells."""
        width = len(self._names)
        if isinstance(line, Unreadable):
            return line, [""] * width
        try:
            row = next(split([line.decode()], self._dialect.separator))
            if not any(map(str.strip, row)) or line.strip() == b"```":
                return None
            if len(row) != width and (any(map(str.strip, row[width:])) or any(self._names[len(row) :])):
                raise ValueError(f"the row has {len(row):,} cells; the table has {width:,} columns")
            return self._vector(row), row + [""] * (width - len(row))
        except UnicodeDecodeError:
            cause = "the row is not valid UTF-8; save the file as UTF-8"
        except csv.Error:
            cause = "the row has a line break outside quotes"
        except ValueError as fault:
            cause = str(fault)
        return unreadable(cause, line), [""] * width

    def _vector(self, row: list[str]) -> Any:
        if (at := self._layout.vector) is None:
            return self._coordinates([row[at] for at in self._layout.coordinates])
        cell, kind = row[at].strip(), self._options.vectors
        if not cell or kind == "bits" or (takes_text(self._options) and kind == "dense" and not cell.startswith("[")):
            return cell or None
        try:
            return cells.numbers(cell) + 0.0 if kind == "dense" else cells.text_value(cell)
        except ValueError as fault:
            raise ValueError(f"column {self._names[at]!r}: {fault}") from None

    def _coordinates(self, texts: list[str]) -> Any:
        if not any(map(str.strip, texts)):
            return None
        values = None
        if not self._dialect.decimal_comma:
            with contextlib.suppress(ValueError):
                values = np.array(texts, np.float64)
        if values is None:
            values = np.array(list(map(self._number, texts, self._layout.coordinates)))
        if self._options.vectors == "sparse":
            return named_values(values[None], [self._names[at] for at in self._layout.coordinates])[0]
        return values + 0.0

    def _number(self, text: str, at: int) -> float:
        if self._options.vectors == "sparse" and not text.strip():
            return 0.0
        try:
            return cells.number(text, self._dialect.decimal_comma)
        except ValueError as fault:
            raise ValueError(f"column {self._names[at]!r}: {fault}") from None
