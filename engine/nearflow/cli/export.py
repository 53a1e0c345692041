"""`nearflow export`."""

import gzip
import os
import sqlite3
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from nearflow.cli.bar import Bar
from nearflow.cli.status import as_typed
from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store import backlog, catalog, copying
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.disk_hash import DiskHash
from nearflow.stream import snapshot

_OTHER_FORMATS = {".csv", ".tsv", ".parquet", ".npy", ".h5", ".hdf5", ".json", ".zst"}


def main(arguments: Namespace, options: Options) -> int:
    target = options.output or "-"
    if "://" in target or _OTHER_FORMATS & set(Path(target).suffixes):
        raise UsageError("an export is JSON Lines: name a .jsonl or .jsonl.gz file")
    try:
        with _replacing(target) as file, closing(DiskHash()) as items, closing(DiskHash()) as state:
            checkpoint, queued = _copy(options, items, state)
            stored = Options.of(**checkpoint.options)
            file.writelines(line + b"\n" for line in snapshot.events(items, state, stored))
            left_out = list(snapshot.left_out(state, checkpoint.standing.items, stored))
    except sqlite3.OperationalError as fault:
        raise NearflowError(f"cannot keep a temporary copy ({fault}); set TMPDIR to a folder with room") from None
    if queued:
        left_out.append(f"{queued:,} entries of the input stream that no engine has committed yet")
    print(*_notes(checkpoint, left_out), sep="\n", file=sys.stderr)
    return 0


def _copy(options: Options, items: DiskHash, state: DiskHash) -> tuple[Checkpoint, int]:
    """The commit that was copied, and how many entries of the input stream wait behind it."""
    with catalog.existing(options) as connection, Bar() as bar:
        if not (checkpoint := Checkpoint.read(connection, pending=False)).exists:
            raise NearflowError(f"no engine has run on collection {options.name!r} yet, so it holds nothing")
        total = max(checkpoint.standing.items, 1)
        copied = copying.copy(connection, items, state, lambda read: bar.show(read, read / total))
        return copied, backlog.read(connection).entries


def _notes(checkpoint: Checkpoint, left_out: list[str]) -> Iterator[str]:
    now = checkpoint.standing
    waiting = f", then {now.waiting:,} events that wait for the watermark" if now.waiting else ""
    yield f"Exported {now.items:,} items and {now.watches:,} watches{waiting}, as of {now.seq:,} events."
    covariance = " --covariance FILE" if "covariance" in checkpoint.control else ""
    yield f"Load it with --reference and the collection's options: {as_typed(checkpoint.options)}{covariance}"
    yield from (f"Not in it: {each}." for each in left_out)


@contextmanager
def _replacing(target: str) -> Iterator[BufferedIOBase]:
    """A file that takes the place of `target` only once it is whole."""
    if target in ("-", "/dev/stdout"):
        yield cast(BufferedIOBase, sys.stdout.buffer)
    elif os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as device:
            yield device
    else:
        partial = Path(f"{os.path.realpath(target)}.{os.getpid()}.partial")
        try:
            with open(partial, "xb") as file:
                with gzip.GzipFile("", "wb", 1, file) if target.endswith(".gz") else nullcontext(file) as out:
                    yield out
                file.flush()
                os.fsync(file.fileno())
            partial.replace(os.path.realpath(target))
        except OSError as fault:
            raise NearflowError(f"{target}: {fault.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)
