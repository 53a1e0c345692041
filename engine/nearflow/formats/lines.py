"""Text a line at a time, in bounded memory. As it stands this reads JSON Lines."""

import codecs
import math
import time
from collections.abc import Sequence

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Part, Unreadable
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark

TOO_LONG = f"the line is longer than the limit of {limits.LINE_BYTES // 2**20} MiB"


def kept_text(data: bytes | bytearray) -> str:
    """As much of a bad line as a rejection shows."""
    return data[: limits.KEPT_TEXT_BYTES].decode(errors="replace")


class Lines:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._line = 1
        self._searched = 0  # The buffer has no line end before this.
        self._too_long: Unreadable | None = None  # Set while the rest of that line is being passed over.

    @property
    def ended(self) -> bool:
        return self._feed.ended and not self._feed.buffer and not self._too_long

    def read(self, limit: int, wait: float) -> Part | None:
        lines, numbers = self.take(limit, wait)
        return Part(lines, lines=numbers) if lines else None

    def take(self, limit: int, wait: float) -> tuple[list[bytes | Unreadable], Sequence[int]]:
        """The next lines that are not blank, without their ends, and their numbers."""
        feed, deadline = self._feed, time.monotonic() + wait
        lines: list[bytes | Unreadable] = []
        numbers: list[int] = []
        stop = feed.position + CHUNK_BYTES
        while True:
            self._split(limit, lines, numbers)
            overflows = self._searched > limits.LINE_BYTES or self._too_long
            if len(lines) == limit or self.ended or (lines and (overflows or feed.position >= stop)):
                break
            if overflows:
                self._too_long = self._too_long or Unreadable(TOO_LONG, kept_text(feed.buffer))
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
                if (end := buffer.find(b"\n", searched)) < 0:
                    searched = end = len(buffer)
                    if not self._feed.ended or (used == end and not self._too_long):
                        break
                line = view[start:end].tobytes().removesuffix(b"\r")
                if self._too_long or len(line) > limits.LINE_BYTES:
                    lines.append(self._too_long or Unreadable(TOO_LONG, kept_text(line)))
                    numbers.append(self._line)
                    self._too_long = None
                elif line and not line.isspace():
                    lines.append(line)
                    numbers.append(self._line)
                self._line += end < len(buffer)
                used = start = searched = min(end + 1, len(buffer))
        self._feed.drop(used)
        self._searched = searched - used

    def mark(self) -> Mark:
        return Mark(self._feed.position, self._line, self._feed.hash.intdigest() if self._feed.hash else 0)

    def resume(self, mark: Mark) -> bool:
        feed, last = self._feed, b"\n"
        wait = 0 if feed.regular else math.inf
        while (left := mark.position - feed.position) > 0 and (feed.buffer or feed.more(wait)):
            count = min(left, len(feed.buffer))
            last = bytes(feed.buffer[count - 1 : count])
            feed.drop(count)
        self._line, self._searched = mark.line, 0
        # A last line that had no end must not have grown since.
        grew = last != b"\n" and (feed.buffer or feed.more(wait)) and feed.buffer[0] not in b"\r\n"
        return self.mark() == mark and not grew

    def progress(self) -> float | None:
        return self._feed.progress()
