"""Events from a file or standard input."""

import dataclasses
import os

import msgspec

from nearflow.chunks import Chunk
from nearflow.errors import NearflowError
from nearflow.formats import matrices
from nearflow.formats.feed import Feed
from nearflow.formats.lines import Lines
from nearflow.formats.reader import Mark, Reader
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
        try:
            self._feed = Feed(os.fspath(path), follow=follow, hashed=resumable)
        except OSError as fault:
            raise NearflowError(f"{path}: {fault.strerror}") from None
        self._reader: Reader = (
            matrices.npy(self._feed.file, self._feed.name, resumable)
            if str(path).endswith(".npy")
            else Lines(self._feed)
        )
        if cursor and not self._reader.resume(msgspec.msgpack.decode(cursor, type=Mark)):
            raise NearflowError(f"{path} has changed since it was read; --new-input reads it from its start")

    def read(self, limit: int, wait: float) -> Chunk | None:
        part = self._reader.read(limit, wait)
        if part is None and not self._reader.ended:
            return None
        labels = {"origin": self._feed.name, "partition": self._partition, "reference": self._reference}
        parts = [dataclasses.replace(part, op="upsert" if self._reference else None, **labels)] if part else []
        cursors = {self._partition: msgspec.msgpack.encode(self._reader.mark())} if self._resumable else {}
        return Chunk(parts, cursors, end=self._reader.ended)

    def progress(self) -> float | None:
        """The share of the file that has been read; None for a pipe or a followed file."""
        return self._reader.progress()

    def close(self) -> None:
        self._feed.close()
