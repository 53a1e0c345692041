"""Events from a file or standard input."""

import dataclasses
import math
import os

import msgspec

from nearflow.chunks import Chunk
from nearflow.errors import NearflowError
from nearflow.formats.feed import Feed
from nearflow.formats.reader import Mark, Reader
from nearflow.formats.readers import open_reader
from nearflow.options import Options


class FileSource:
    """A `Source` over a file of any format, or `-`.

    `cursor` resumes after the chunk that gave it. With `resumable=False` nothing is hashed and chunks have no cursor.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: Options,
        *,
        cursor: bytes | None = None,
        reference: bool = False,
        follow: bool = False,
        resumable: bool = True,
    ) -> None:
        self._reference = reference
        self._partition = "reference" if reference else "input"
        self._resumable = resumable
        self._options = dataclasses.replace(options, op="upsert") if reference else options
        self._feed = Feed(os.fspath(path), follow=follow, hashed=resumable)
        self._reader: Reader | None = None
        try:
            self._start(msgspec.msgpack.decode(cursor, type=Mark) if cursor else Mark(0, 1, 0))
        except BaseException:
            self.close()
            raise

    def read(self, limit: int, wait: float) -> Chunk | None:
        reader = self._reader = self._reader or open_reader(self._feed, self._options, wait)
        if reader is None or not ((parts := reader.read(limit, wait)) or reader.ended):
            return None
        name, op = self._feed.name, "upsert" if self._reference else None
        parts = [
            dataclasses.replace(part, op=op, reference=self._reference, origin=name, partition=self._partition)
            for part in parts
        ]
        cursors = {self._partition: msgspec.msgpack.encode(reader.mark())} if self._resumable else {}
        return Chunk(parts, cursors, end=reader.ended)

    def progress(self) -> float | None:
        """The share of the file that has been read; None for a pipe or a followed file."""
        return self._reader.progress() if self._reader else self._feed.progress()

    def close(self) -> None:
        self._feed.close()

    def _start(self, mark: Mark) -> None:
        wait = math.inf if mark.position and not self._feed.regular else 0
        self._reader = open_reader(self._feed, self._options, wait)
        if (self._reader and self._reader.resume(mark)) or not mark.position:
            return
        raise NearflowError(
            f"{self._feed.name} differs from the input that this collection has read so far; "
            "--new-input reads it from its start, into the same collection"
        )
