"""Events from one JSON array, read an element at a time."""

import math
from collections import deque
from itertools import pairwise

import msgspec
import numpy as np

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Part, Record, Unreadable
from nearflow.errors import NearflowError
from nearflow.formats.feed import BLOCK_BYTES, Feed
from nearflow.formats.reader import Mark, too_long
from nearflow.options import Options

# With room for the white space around an element. The dataflow holds the element itself to the exact limit.
_LONGEST = limits.LINE_BYTES + 2**16


class JsonArray:
    """The feed always stands just after an element, so an array that was saved again with more of them resumes."""

    def __init__(self, feed: Feed, options: Options) -> None:
        self._feed = feed
        self._vector = b"{%b:" % msgspec.json.encode(options.vector_field)
        self._structure = _Structure(feed.buffer.index(b"[") + 1)
        self._start = self._structure.position  # Where the next element may start.
        self._line = 1  # Where the feed stands.
        self._too_long: tuple[Unreadable, int] | None = None  # With its line, while the rest of it is passed over.

    @property
    def ended(self) -> bool:
        feed = self._feed
        return self._structure.closed and not self._structure.ends and feed.ended and not self._has_more_text()

    def read(self, limit: int, wait: float) -> list[Part]:
        records: list[Record] = []
        lines: list[int] = []
        stop = self._feed.position + CHUNK_BYTES
        while len(records) < limit and self._feed.position < stop:
            if self._structure.ends:
                self._take(limit - len(records), records, lines)
            elif not self._look(0 if records else wait):
                break
            elif not self._structure.ends and len(self._feed.buffer) > _LONGEST + BLOCK_BYTES:
                if records:
                    break
                self._pass_over()
        if not records:
            self._check_end()
        return [Part(records, lines=lines)] if records else []

    def mark(self) -> Mark:
        return Mark(self._feed.position, 0, self._feed.digest)

    def resume(self, mark: Mark) -> bool:
        feed = self._feed
        if mark.position:
            feed.skip(mark.position)
            feed.fill(1, 0 if feed.regular else math.inf)
            self._structure, self._start = _Structure(mark.position), mark.position
            self._line += feed.skipped_lines
        return (feed.position, feed.digest) == (mark.position, mark.digest)

    def progress(self) -> float | None:
        return self._feed.progress()

    def _look(self, wait: float) -> bool:
        """Scan one more block. False if there is none yet, or no use in another."""
        feed, structure = self._feed, self._structure
        if structure.closed:
            return not self._has_more_text() and feed.more(wait)
        at = structure.position - feed.position
        if at == len(feed.buffer) and not feed.more(wait):
            return False
        structure.scan(bytes(feed.buffer[at : at + BLOCK_BYTES]))
        return True

    def _take(self, most: int, records: list[Record], lines: list[int]) -> None:
        feed, found = self._feed, self._structure.ends
        ends = [found.popleft() - feed.position for _ in range(min(most, len(found)))]
        text = bytes(feed.buffer[: ends[-1]])
        pieces = [text[before + 1 : end] for before, end in pairwise([self._start - feed.position - 1, *ends])]
        starts = np.array(ends) - [len(piece.lstrip()) for piece in pieces]
        breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
        for piece, line in zip(pieces, (self._line + breaks.searchsorted(starts)).tolist(), strict=True):
            element = piece.strip()
            # A bare list is a vector.
            record: Record = b"%b%b}" % (self._vector, element) if element[:1] == b"[" else element
            if self._too_long or len(piece) > _LONGEST:
                (record, line), self._too_long = self._too_long or (too_long(element, "element"), line), None
            if record:
                records.append(record)
                lines.append(line)
        used = len(text.rstrip())
        self._start, self._line = feed.position + len(text) + 1, self._line + int(breaks.searchsorted(used))
        feed.drop(used)

    def _pass_over(self) -> None:
        """Drop what has been scanned of an element that is too long to hold."""
        feed = self._feed
        start, scanned = self._start - feed.position, self._structure.position - feed.position
        if not self._too_long:
            text = feed.buffer[start:scanned].lstrip()
            self._too_long = too_long(text, "element"), self._line + feed.buffer.count(b"\n", 0, scanned - len(text))
        self._line += feed.buffer.count(b"\n", 0, scanned)
        feed.drop(scanned)
        self._start = feed.position

    def _has_more_text(self) -> bool:
        rest = self._feed.buffer[self._start - self._feed.position :]
        return len(rest) > _LONGEST or bool(rest.strip())

    def _check_end(self) -> None:
        feed, structure = self._feed, self._structure
        if structure.ends:
            return
        if structure.closed and self._has_more_text():
            raise NearflowError(f"{feed.name} has more text after its JSON array, which ends at byte {self._start:,}")
        if not structure.closed and feed.ended and structure.position == feed.position + len(feed.buffer):
            raise NearflowError(f"{feed.name} is cut short: its JSON array does not end after line {self._line:,}")


class _Structure:
    """Finds where elements end, a block at a time. Only brackets and strings decide, so a bad one spoils no other."""

    def __init__(self, position: int) -> None:
        self.position = position  # Of the next block.
        self.ends: deque[int] = deque()  # The commas that lie directly in the array, then its closing bracket.
        self.closed = False
        self._depth = 0
        self._in_string = self._escaped = False

    def scan(self, block: bytes) -> None:
        # One byte leads the block, as a mark that carries on from the last.
        text = (b"\\" if self._escaped else b" ") + block
        if b"\\" in text:
            text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        codes = np.frombuffer(text, np.uint8)
        folded = codes | 0x20  # Makes square brackets curly.
        marks = np.append(0, np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord('"'))))
        in_string = np.logical_xor.accumulate(codes[marks] == ord('"')) ^ self._in_string
        steps = (folded[marks] == ord("{")).astype(np.int8) - (folded[marks] == ord("}"))
        depth = self._depth + np.cumsum(steps * ~in_string)
        self.closed = bool(depth.min() < 0)
        count = int(np.argmax(depth < 0)) if self.closed else len(marks)
        # Stretches after a mark that are neither in an element's brackets nor in a string.
        level = np.flatnonzero((~in_string & (depth == 0))[:count])
        edges, origin = np.append(marks, len(text)), self.position - 1
        for first, last in zip(edges[level].tolist(), edges[level + 1].tolist(), strict=True):
            while (first := text.find(b",", first + 1, last)) >= 0:
                self.ends.append(origin + first)
        if self.closed:
            self.ends.append(origin + int(marks[count]))
        self.position += len(block)
        self._depth, self._in_string, self._escaped = int(depth[-1]), bool(in_string[-1]), text.endswith(b"\\")
