"""Reads a binary format, whose library wants a plain file and gives rows in batches of its own size."""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import IO, NamedTuple

import msgspec
from xxhash import xxh3_64

from nearflow.chunks import CHUNK_BYTES, Part
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark, sliced

_COPY_SECONDS = 0.1  # How long a pipe that never pauses is copied before the caller may look up.


class Rows(NamedTuple):
    total: int
    parts: Iterator[Part]


class RowReader:
    """A compressed file or a pipe is copied to a temporary file first.

    The digest is of the events, not the file's bytes: a file saved again with more rows has another header or footer.
    """

    def __init__(self, feed: Feed, opener: Callable[[IO[bytes]], Rows]) -> None:
        self._feed, self._opener = feed, opener
        self._file: IO[bytes] = feed.file if feed.plain else feed.closes(tempfile.TemporaryFile())  # noqa: SIM115
        self._rows: Rows | None = None
        self._part, self._used = Part(), 0
        self._done = 0
        # One each, so that the digest does not depend on where parts end.
        self._hashes = (xxh3_64(), xxh3_64()) if feed.hash else None
        self._open(float("inf") if feed.regular else 0)

    @property
    def ended(self) -> bool:
        return self._rows is not None and self._done == self._rows.total

    def read(self, limit: int, wait: float) -> list[Part]:
        if (rows := self._rows or self._open(wait)) is None or self.ended:
            return []
        parts: list[Part] = []
        stop, size = min(self._done + limit, rows.total), 0
        while self._done < stop and size < CHUNK_BYTES:
            if self._used == len(self._part):
                self._part, self._used = next(rows.parts), 0
            parts.append(part := sliced(self._part, self._used, self._used + stop - self._done))
            self._used += len(part)
            self._done += len(part)
            self._digest(part)
            # The size of records is not known, but a whole batch of them is bounded.
            size += CHUNK_BYTES // 8 if part.vectors is None else part.vectors.nbytes
        return parts

    def mark(self) -> Mark:
        digest = self._hashes[0].intdigest() ^ ~self._hashes[1].intdigest() % 2**64 if self._hashes else 0
        return Mark(self._done, self._done + 1, digest)

    def resume(self, mark: Mark) -> bool:
        while self._done < mark.position and self.read(mark.position - self._done, float("inf")):
            pass
        return self.mark() == mark

    def progress(self) -> float | None:
        return self._rows and self._done / (self._rows.total or 1)

    def _open(self, wait: float) -> Rows | None:
        feed, deadline = self._feed, time.monotonic() + wait
        while not feed.plain and (feed.buffer or not feed.ended):
            self._file.write(feed.buffer)
            feed.drop(len(feed.buffer))
            came = feed.more(deadline - time.monotonic())
            if not feed.ended and (not came or time.monotonic() > deadline + _COPY_SECONDS):
                return None
        self._file.flush()
        self._file.seek(0)
        self._rows = self._opener(self._file)
        return self._rows

    def _digest(self, part: Part) -> None:
        if self._hashes is None:
            return
        if part.vectors is not None:
            self._hashes[0].update(part.vectors.data)
        if part.records is not None or part.columns:
            rows = part.records if part.columns is None else zip(repeat(list(part.columns)), *part.columns.values())
            self._hashes[1].update(msgspec.json.Encoder().encode_lines(rows or ()))
