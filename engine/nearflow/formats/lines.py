"""Text a line at a time, in bounded memory. As it stands this reads JSON Lines."""

import codecs
import math
import time
from collections.abc import Sequence
from itertools import compress, count, repeat

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Part, Unreadable
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark, too_long

# After a short line, a run of lines is split in one call. Long ones are found faster singly.
_SHORT_BYTES, _RUN_BYTES = 512, 2**15


class Lines:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._line = 1
        # Old Macs, and Excel's "CSV (Macintosh)", end a line with a carriage return alone.
        self._newline = b"\r" if b"\n" not in feed.buffer and b"\r" in feed.buffer[:-1] else b"\n"
        self._searched = 0  # The buffer has no line end before this.
        self._too_long: Unreadable | None = None  # Set while the rest of that line is being passed over.

    @property
    def ended(self) -> bool:
        return self._feed.ended and not self._feed.buffer and not self._too_long

    def read(self, limit: int, wait: float) -> list[Part]:
        lines, numbers = self.take(limit, wait)
        return [Part(lines, lines=numbers)] if lines else []

    def take(self, limit: int, wait: float) -> tuple[list[bytes | Unreadable], Sequence[int]]:
        """The next lines that are not blank, without their ends, and their numbers."""
        feed, deadline = self._feed, time.monotonic() + wait
        lines: list[bytes | Unreadable] = []
        numbers: list[int] = []
        stop = feed.position + CHUNK_BYTES
        while True:
            self._split(limit, lines, numbers)
            overflows = self._searched > limits.LINE_BYTES or self._too_long
            if len(lines) == limit or self.ended or feed.position >= stop or (lines and overflows):
                break
            if overflows:
                self._too_long = self._too_long or too_long(feed.buffer, "line")
                feed.drop(self._searched)
                self._searched = 0
            if not feed.more(0 if lines else deadline - time.monotonic()) and not feed.ended:
                break
        return lines, numbers

    def _split(self, limit: int, lines: list[bytes | Unreadable], numbers: list[int]) -> None:
        """Move the buffer's whole lines to `lines`."""
        buffer, start = self._feed.buffer, 0
        if self._feed.position == 0 and buffer.startswith(codecs.BOM_UTF8):
            start = len(codecs.BOM_UTF8)
        used, searched = 0, max(start, self._searched)
        with memoryview(buffer) as view:
            while len(lines) < limit:
                if (end := self._end(start, searched)) < 0:
                    searched = end = len(buffer)
                    if not self._feed.ended or (used == end and not self._too_long):
                        break
                line = view[start:end].tobytes().removesuffix(b"\r")
                if self._too_long or len(line) > limits.LINE_BYTES:
                    lines.append(self._too_long or too_long(line, "line"))
                    numbers.append(self._line)
                    self._too_long = None
                elif line and not line.isspace():
                    lines.append(line)
                    numbers.append(self._line)
                self._line += (end < len(buffer)) + self._breaks(line)
                start = min(end + 1, len(buffer))
                if len(line) < _SHORT_BYTES and (stop := self._plain_end(start)) >= 0:
                    start += self._split_run(view[start:stop].tobytes(), limit, lines, numbers)
                used = searched = start
        self._feed.drop(used)
        self._searched = searched - used

    def _split_run(self, text: bytes, limit: int, lines: list[bytes | Unreadable], numbers: list[int]) -> int:
        """Move lines from `text`, which lacks its last line end, and return how many bytes they took."""
        found = text.split(self._newline, room := limit - len(lines))
        size = len(text) - len(found.pop()) if len(found) > room else len(text) + 1
        if b"\r" in text:
            found = list(map(bytes.removesuffix, found, repeat(b"\r")))
        filled = list(map(bytes.strip, found))
        lines += compress(found, filled)
        numbers += compress(count(self._line), filled)
        self._line += len(found)
        return size

    def _plain_end(self, start: int) -> int:
        """The end of a run of lines at `start` in which every line break ends one; -1 if there is none."""
        return self._feed.buffer.rfind(self._newline, start, start + _RUN_BYTES)

    def _end(self, start: int, searched: int) -> int:
        """Where the line at `start` ends; -1 if that is not in the buffer."""
        return self._feed.buffer.find(self._newline, searched)

    def _breaks(self, line: bytes) -> int:
        """How many line breaks lie within a line."""
        return 0

    def mark(self) -> Mark:
        return Mark(self._feed.position, self._line, self._feed.digest)

    def resume(self, mark: Mark) -> bool:
        feed = self._feed
        # A last line that had no end must not have grown since.
        unended = feed.skip(mark.position) not in (b"", self._newline)
        grew = unended and feed.fill(1, 0 if feed.regular else math.inf) and feed.buffer[0] not in b"\r\n"
        self._line = mark.line
        return (feed.position, feed.digest) == (mark.position, mark.digest) and not grew

    def progress(self) -> float | None:
        return self._feed.progress()
