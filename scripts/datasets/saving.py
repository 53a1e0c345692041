"""Where a data set goes, and writing it whole or not at all."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray


def positive(text: str) -> int:
    """Parse a command-line count."""
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def parse_args(doc: str | None, limit: int | None = None) -> argparse.Namespace:
    """Read OUTDIR, and --limit where the script gives a default for it."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outdir", type=Path, help="folder to write into")
    if limit is not None:
        parser.add_argument(
            "--limit",
            type=positive,
            default=limit,
            metavar="N",
            help="most rows to write (default: %(default)s)",
        )
    return parser.parse_args()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the name `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, array: NDArray[np.generic], dtype: DTypeLike = np.float32) -> None:
    """Write a C-ordered .npy file and print its shape."""
    array = np.ascontiguousarray(array, dtype=dtype)
    with replacing(path) as file:
        np.save(file, array)
    print(f"{path.name}: {array.shape} {array.dtype}")
