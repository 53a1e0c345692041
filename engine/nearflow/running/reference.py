"""`--reference`: loaded once per collection, and resumed if a run ended in the middle of it."""

import contextlib
import dataclasses
import os

from nearflow.chunks import Chunk
from nearflow.connectors.file import FileSource
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.running.origin import is_pipe
from nearflow.store.checkpoint import Checkpoint

_PATH, _LOADED = "reference-path", "reference-loaded"


class Reference:
    """What is left to load."""

    def __init__(self, path: str, source: FileSource) -> None:
        self._source = source
        self._path = b"" if is_pipe(path) else os.fsencode(os.path.abspath(path))
        self.loaded = False
        self.progress, self.close = source.progress, source.close

    @classmethod
    def remaining(cls, options: Options, checkpoint: Checkpoint) -> "Reference | None":
        begun, loaded = checkpoint.cursor(_PATH), checkpoint.cursor(_LOADED)
        if options.reference is None and (begun is None or loaded):
            return None
        path = os.fspath(options.reference or os.fsdecode(begun or b""))
        if path != "-" and not os.path.exists(path):
            raise NearflowError(f"collection {options.name!r} has loaded part of a reference; name it with --reference")
        if begun is None and checkpoint.standing.seq:
            raise _refusal(options, "has taken events without a reference, which must come first")
        source = _resumed(path, options, checkpoint.cursor("reference"))
        if not loaded:
            return cls(path, source)
        with contextlib.closing(source):
            while (chunk := source.read(1, 1)) is None or not (chunk.parts or chunk.end):
                pass
        if chunk.parts:
            raise _changed(path, options)
        return None

    def opening(self) -> dict[str, bytes]:
        """The cursors to commit before any of its events."""
        return {_PATH: self._path}

    def read(self, limit: int, wait: float) -> Chunk | None:
        chunk = self._source.read(limit, wait)
        if chunk is None or not chunk.end:
            return chunk
        self.loaded = True
        return dataclasses.replace(chunk, end=False, cursors={**chunk.cursors, _LOADED: b"1"})


def _resumed(path: str, options: Options, cursor: bytes | None) -> FileSource:
    try:
        return FileSource(path, options, cursor=cursor, reference=True)
    except NearflowError:
        if cursor is None:
            raise
        raise _changed(path, options) from None


def _changed(path: str, options: Options) -> NearflowError:
    return _refusal(options, f"was loaded from a reference that differs from {path}, and takes only one")


def _refusal(options: Options, why: str) -> NearflowError:
    return NearflowError(
        f"collection {options.name!r} {why}; add the file with `nearflow run FILE --op upsert --new-input`, "
        "choose another --name, or `nearflow drop` the collection"
    )
