"""The fast way through a text table: cut each vector's text out of its line, and parse them all as one JSON array.

It takes only what is certain, and gives the same float64 values as the careful way in `delimited`.
"""

import csv
import re
from collections.abc import Sequence
from itertools import repeat
from typing import TypeAlias

import numpy as np
import simdjson

from nearflow.formats.tables.dialect import split
from nearflow.formats.tables.layout import Layout
from nearflow.vectors import Array

# The cells of each column.
Columns: TypeAlias = list[Sequence[str]]


class Scanner:
    def __init__(self, separator: str, width: int, layout: Layout, decimal_comma: bool) -> None:
        self._separator = between = separator.encode()
        chosen = layout.coordinates or [layout.vector or 0]
        # The columns that are cut out.
        self._first, self._count = min(chosen), len(chosen)
        self._after = width - self._first - self._count
        self._order = None if chosen == sorted(chosen) else np.array(chosen) - self._first
        self._is_list = not layout.coordinates
        self._to_json = bytes.maketrans(between + b",", b",." if decimal_comma else b",?")
        self._decimal_comma = decimal_comma
        self._as_it_is = self._is_list or separator == ","
        self.applies = max(chosen) - self._first + 1 == self._count
        cell = rb'(?:"(?:[^"]|"")*+"|[^"%b]*+)' % re.escape(between)
        self._lead = re.compile(rb"(?:%b%b){%d}" % (cell, re.escape(between), self._first)).match
        self._parser = simdjson.Parser()

    def scan(self, lines: Sequence[bytes]) -> tuple[Array, Columns] | None:
        """The vectors and the columns, those cut out left empty. None unless all lines are plain and of one size."""
        is_bare = not self._is_list and not any(map(bytes.__contains__, lines, repeat(ord('"'))))
        try:
            before, texts, after = (self._split_bare if is_bare else self._split_quoted)(lines)
            matrix = self._parse(texts)
        except (ValueError, TypeError, RuntimeError, csv.Error):
            return None
        if (len(before), len(after)) != (self._first, self._after):
            return None
        if not self._is_list and matrix.shape[1] != self._count:
            return None
        return matrix if self._order is None else matrix[:, self._order], [*before, *[()] * self._count, *after]

    def _split_bare(self, lines: Sequence[bytes]) -> tuple[Columns, Sequence[bytes], Columns]:
        """The columns before the vectors, their text, and the columns after them. Raises ValueError if unsure."""
        before, after, separator = [], [], repeat(self._separator)
        if self._first:
            *before, lines = zip(*map(bytes.split, lines, separator, repeat(self._first)), strict=True)
        if self._after:
            lines, *after = zip(*map(bytes.rsplit, lines, separator, repeat(self._after)), strict=True)
        return list(map(_decoded, before)), lines, list(map(_decoded, after))

    def _split_quoted(self, lines: Sequence[bytes]) -> tuple[Columns, Sequence[bytes], Columns]:
        """Likewise. One empty cell stands in for the vector while the csv module splits the rest."""
        texts, rests = [], []
        cut = self._cut_list if self._is_list else self._cut_coordinates
        for line in lines:
            if (lead := self._lead(line)) is None:
                raise ValueError("too few cells")
            start = lead.end()
            first, last, stop = cut(line, start)
            texts.append(line[first:last])
            rests.append(line[:start] + line[stop:])
        rows = [row or [""] for row in split(map(bytes.decode, rests), self._separator.decode())]
        columns: Columns = list(zip(*rows, strict=True))
        if len(rows) != len(lines) or len(columns) <= self._first or any(columns[self._first]):
            raise ValueError("the vector's cell was not cut out whole")
        return columns[: self._first], texts, columns[self._first + 1 :]

    def _cut_list(self, line: bytes, start: int) -> tuple[int, int, int]:
        """Where the numbers start and end, and where their cell ends. Raises ValueError if unsure."""
        end = line.index(b"]", start)
        if line.startswith(b'"[', start) and line[end : end + 3] in (b']"', b']"' + self._separator):
            return start + 2, end, end + 2
        ends_cell = line[end : end + 2] in (b"]", b"]" + self._separator)
        if line.startswith(b"[", start) and ends_cell and line.find(self._separator, start, end) < 0:
            return start + 1, end, end + 1
        raise ValueError("the cell is no plain list")

    def _cut_coordinates(self, line: bytes, start: int) -> tuple[int, int, int]:
        end, after = len(line), self._after
        if after and (quote := line.find(b'"', start)) >= 0:
            end, after = quote, line.count(self._separator, start, quote) + 1 - self._count
        for _ in range(after):
            end = max(start, line.rfind(self._separator, start, end))
        return start, end, end

    def _parse(self, texts: Sequence[bytes]) -> Array:
        """Raises ValueError, TypeError or RuntimeError unless they are plain numbers, as many in each."""
        if not self._as_it_is:
            if self._decimal_comma and any(b"." in text for text in texts):
                raise ValueError("a point among decimal commas")
            texts = [text.translate(self._to_json) for text in texts]
        document = b"[[%b]]" % b"],[".join(texts)
        # simdjson would flatten nested lists, and take a line break for a space.
        codes = np.frombuffer(document, np.uint8)
        if np.count_nonzero(codes == ord("[")) != len(texts) + 1 or b"\r" in document:
            raise ValueError("a bracket or a line break")
        rows = self._parser.parse(document)
        (size,) = set(map(len, rows))  # type: ignore[arg-type]
        values = np.frombuffer(rows.as_buffer(of_type="d"))  # type: ignore[union-attr]
        if not size:
            raise ValueError("no numbers")
        # Adding zero makes -0 and -0.0 alike, as the careful way does.
        return values.reshape(len(texts), size) + 0.0


def _decoded(cells: Sequence[bytes]) -> Sequence[str]:
    text = b"\n".join(cells).decode()
    if "\r" in text or len(found := text.split("\n")) != len(cells):
        raise ValueError("a line break outside quotes")
    return found
