"""Lines of a text table, where a quoted cell may hold line breaks."""

import re

from nearflow import limits
from nearflow.formats.feed import Feed
from nearflow.formats.lines import Lines

# A quote opens a cell only at its start; elsewhere, as in `5" disk`, it is a character like any other.
_BEFORE_OPENING = b",;\t|"
_AFTER_CLOSING = re.compile(rb" *(?:[,;\t|\r\n]|\Z)")


class QuotedLines(Lines):
    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        # Text in which every quote opens a cell that closes on the same line, with no quote inside.
        opening = rb'(?<![^%b])"' % (_BEFORE_OPENING + self._newline)
        self._plain = re.compile(rb'(?:[^"]*+%b[^"\r\n]*+"(?!"))*' % opening)

    def _plain_end(self, start: int) -> int:
        buffer, end = self._feed.buffer, super()._plain_end(start)
        quote = buffer.find(b'"', start, max(end, 0))
        if quote >= 0 and (plain := self._plain.match(buffer, quote, end)):
            quote = buffer.find(b'"', plain.end(), end)
        return end if quote < 0 else buffer.rfind(self._newline, start, quote)

    def _end(self, start: int, searched: int) -> int:
        """A quote that is never closed as a cell spoils only its own line."""
        buffer = self._feed.buffer
        first = end = buffer.find(self._newline, start)
        quote = buffer.find(b'"', start, max(end, 0))
        while quote >= 0:
            before = quote - 1
            while before >= start and buffer[before] == ord(" "):
                before -= 1
            if before >= start and buffer[before] not in _BEFORE_OPENING:
                closing = quote
            elif (closing := self._closing(quote)) < 0:
                waits = not self._feed.ended and len(buffer) - start < limits.LINE_BYTES
                return -1 if waits else first
            if closing > end:
                if not _AFTER_CLOSING.match(buffer, closing + 1):
                    return first
                if (end := buffer.find(self._newline, closing)) < 0:
                    return end
            quote = buffer.find(b'"', closing + 1, end)
        return end

    def _closing(self, opening: int) -> int:
        buffer = self._feed.buffer
        at = buffer.find(b'"', opening + 1)
        while at >= 0 and buffer[at + 1 : at + 2] == b'"':
            at = buffer.find(b'"', at + 2)
        return at

    def _breaks(self, line: bytes) -> int:
        return line.count(self._newline) if self._newline in line else 0
