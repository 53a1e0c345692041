"""`nearflow export`."""

import contextlib
import gzip
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from nearflow.cli.bar import Bar
from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store import catalog, copying
from nearflow.store.checkpoint import Checkpoint
from nearflow.stream import snapshot

_OTHER_FORMATS = {".csv", ".tsv", ".parquet", ".npy", ".h5", ".hdf5", ".json", ".zst"}


def main(arguments: Namespace, options: Options) -> int:
    target = options.output or "-"
    if "://" in target or _OTHER_FORMATS & set(Path(target).suffixes):
        raise UsageError("an export is JSON Lines: name a .jsonl or .jsonl.gz file")
    with _replacing(target) as file:
        with catalog.existing(options) as connection:
            if not (checkpoint := Checkpoint.read(connection, pending=False)).exists:
                raise NearflowError(f"no engine has run on collection {options.name!r} yet, so it holds nothing")
            with Bar() as bar:
                total = max(checkpoint.standing.items, 1)
                copy, standing = copying.copy(connection, lambda read: bar.show(read, read / total))
        file.writelines(line + b"\n" for line in snapshot.events([copy], Options.of(**checkpoint.options)))
    left_out = f"; {standing.waiting:,} events that wait for the watermark are not in it" if standing.waiting else ""
    held = f"{len(copy.items):,} items and {standing.watches:,} watches"
    print(f"Exported {held}, as of {standing.seq:,} events{left_out}.", file=sys.stderr)
    return 0


@contextlib.contextmanager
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
                with (
                    gzip.GzipFile("", "wb", 1, file) if target.endswith(".gz") else contextlib.nullcontext(file) as out
                ):
                    yield out
                file.flush()
                os.fsync(file.fileno())
            partial.replace(os.path.realpath(target))
        except OSError as fault:
            raise NearflowError(f"{target}: {fault.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)
