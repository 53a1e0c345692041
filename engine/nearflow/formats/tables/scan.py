"""The fast way through a text table: cut each vector's text out of its line, and parse them all as one JSON array.

It takes only what is certain, and gives the same float64 values as the careful way in `delimited`.
"""

import re
from collections.abc import Sequence

import numpy as np
import simdjson

from nearflow.formats.tables.layout import Layout
from nearflow.vectors import Array


class Scanner:
    def __init__(self, separator: str, width: int, layout: Layout, decimal_comma: bool) -> None:
        self._separator = between = separator.encode()
        chosen = layout.coordinates or [layout.vector or 0]
        # The columns that are cut out. One empty cell stands in for them.
        self.first, self.count = min(chosen), len(chosen)
        self._after = width - self.first - self.count
        self._order = None if chosen == sorted(chosen) else np.array(chosen) - self.first
        self._is_list = not layout.coordinates
        self._to_json = bytes.maketrans(between + b",", b",." if decimal_comma else b",?")
        self._decimal_comma = decimal_comma
        self._as_it_is = self._is_list or separator == ","
        self.applies = max(chosen) - self.first + 1 == self.count
        cell = rb'(?:"(?:[^"]|"")*+"|[^"%b]*+)' % re.escape(between)
        self._lead = re.compile(rb"(?:%b%b){%d}" % (cell, re.escape(between), self.first)).match
        self._parser = simdjson.Parser()

    def scan(self, lines: Sequence[bytes]) -> tuple[Array, list[bytes]] | None:
        """The vectors, and the lines without them. None unless every line is plain and the vectors have one size."""
        texts, rests = [], []
        cut = self._cut_list if self._is_list else self._cut_coordinates
        for line in lines:
            if (lead := self._lead(line)) is None:
                return None
            start = lead.end()
            first, last, stop = cut(line, start)
            texts.append(line[first:last])
            rests.append(line[:start] + line[stop:])
        matrix = self._parse(texts)
        if matrix is None or (not self._is_list and matrix.shape[1] != self.count):
            return None
        return matrix if self._order is None else matrix[:, self._order], rests

    def _cut_list(self, line: bytes, start: int) -> tuple[int, int, int]:
        """Where the numbers start and end, and where their cell ends. An empty span fails to parse."""
        end = line.find(b"]", start)
        if line.startswith(b'"[', start) and line.startswith(b']"', end):
            return start + 2, end, end + 2
        if line.startswith(b"[", start) and end > 0 and line.find(self._separator, start, end) < 0:
            return start + 1, end, end + 1
        return 0, 0, 0

    def _cut_coordinates(self, line: bytes, start: int) -> tuple[int, int, int]:
        end, after = len(line), self._after
        if after and (quote := line.find(b'"', start)) >= 0:
            end, after = quote, line.count(self._separator, start, quote) + 1 - self.count
        for _ in range(after):
            end = max(start, line.rfind(self._separator, start, end))
        return start, end, end

    def _parse(self, texts: list[bytes]) -> Array | None:
        if not self._as_it_is:
            if self._decimal_comma and any(b"." in text for text in texts):
                return None
            texts = [text.translate(self._to_json) for text in texts]
        # simdjson would flatten nested lists, and take a line break for a space.
        if any(b"[" in text or b"]" in text or b"\r" in text for text in texts):
            return None
        try:
            rows = self._parser.parse(b"[[%b]]" % b"],[".join(texts))
            sizes = set(map(len, rows))  # type: ignore[arg-type]
            values = np.frombuffer(rows.as_buffer(of_type="d"))  # type: ignore[union-attr]
        except (ValueError, TypeError, RuntimeError):
            return None
        # Adding zero makes -0 and -0.0 alike, as the careful way does.
        return values.reshape(len(texts), -1) + 0.0 if len(sizes) == 1 and len(values) else None
