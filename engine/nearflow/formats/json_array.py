"""Events from one JSON array, read an element at a time."""

import math
from collections import deque

import msgspec
import numpy as np

from nearflow import limits
from nearflow.chunks import CHUNK_BYTES, Part
from nearflow.errors import NearflowError
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark
from nearflow.options import Options


class JsonArray:
    """The feed always stands just after an element, so an array that was saved again with more of them resumes."""

    def __init__(self, feed: Feed, options: Options) -> None:
        self._feed = feed
        self._vector = b"{%b:" % msgspec.json.encode(options.vector_field)
        self._found: deque[tuple[int, bytes]] = deque()  # Each element, with how many bytes lead up to its end.
        self._closed = False  # The closing bracket has been seen.

    @property
    def ended(self) -> bool:
        return self._closed and not self._found

    def read(self, limit: int, wait: float) -> list[Part]:
        feed, records = self._feed, list[bytes]()
        stop = feed.position + CHUNK_BYTES
        while len(records) < limit and feed.position < stop and not self.ended:
            if not self._found:
                came = feed.more(0 if records else wait)
                # A pipe's blocks are small, and a long element is searched anew each time.
                feed.fill(len(feed.buffer) * 5 // 4, 0)
                self._look(raises=not records)
                if not self._found and (records or not came):
                    break
            taken = [self._found.popleft() for _ in range(min(limit - len(records), len(self._found)))]
            feed.drop(sum(size for size, _ in taken))
            # A bare list is a vector.
            records += [b"%b%b}" % (self._vector, text) if text.startswith(b"[") else text for _, text in taken]
        return [Part(records)] if records else []

    def mark(self) -> Mark:
        return Mark(self._feed.position, 0, self._feed.digest)

    def resume(self, mark: Mark) -> bool:
        self._feed.skip(mark.position)
        self._feed.fill(1, 0 if self._feed.regular else math.inf)
        return self.mark() == mark

    def progress(self) -> float | None:
        return self._feed.progress()

    def _look(self, *, raises: bool) -> None:
        """Find the buffer's whole elements. Only brackets and strings decide, so a bad element spoils no other."""
        feed = self._feed
        text = bytes(feed.buffer)
        start = 0 if feed.position else text.index(b"[") + 1
        ends, closing = _ends(text, start)
        if closing is not None and feed.ended:
            if text[closing + 1 :].strip():
                raise NearflowError(
                    f"{feed.name} has more text after its JSON array, at byte {feed.position + closing:,}"
                )
            self._closed = True
        used = 0
        for end in ends:
            if element := text[start:end].rstrip():
                self._found.append((start + len(element) - used, element.lstrip()))
                used = start + len(element)
            start = end + 1
        if raises and not self._found and not self._closed:
            if feed.ended:
                raise NearflowError(
                    f"{feed.name} is cut short: its JSON array does not end after byte {feed.position:,}"
                )
            if len(text) > limits.LINE_BYTES:
                raise NearflowError(
                    f"{feed.name}: the element at byte {feed.position:,} is longer than the limit of "
                    f"{limits.LINE_BYTES // 2**20} MiB"
                )


def _ends(text: bytes, start: int) -> tuple[list[int], int | None]:
    """The commas that lie directly in the array, then its closing bracket, which is also given alone."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    codes = np.frombuffer(text, np.uint8)[start:]
    folded = codes | 0x20  # Makes square brackets curly.
    marks = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord('"')))
    is_quote = codes[marks] == ord('"')
    outside = np.cumsum(is_quote) % 2 == 0
    depth = np.cumsum(np.where(outside & ~is_quote, np.where(folded[marks] == ord("{"), 1, -1), 0))
    closed = np.flatnonzero(depth < 0)
    count = closed[0] if len(closed) else len(marks)
    # Stretches between marks that are neither in an element's brackets nor in a string.
    edges = np.concatenate([[-1], marks, [len(codes)]])[: count + 2] + start
    level = np.flatnonzero(np.concatenate([[True], (outside & (depth == 0))[:count]]))
    ends = []
    for first, last in zip(edges[level].tolist(), edges[level + 1].tolist(), strict=True):
        while (first := text.find(b",", first + 1, last)) >= 0:
            ends.append(first)
    return ([*ends, int(edges[-1])], int(edges[-1])) if len(closed) else (ends, None)
