"""A small matrix, read whole."""

import io
import math
import os
from contextlib import closing

import numpy as np

from nearflow.errors import UsageError
from nearflow.formats.feed import Feed
from nearflow.formats.tables import cells
from nearflow.formats.tables.dialect import dialect_of, rows_of
from nearflow.options import Options
from nearflow.vectors import Array

_MOST_BYTES = 2**30


def read_matrix(path: str | os.PathLike[str]) -> Array:
    """The float64 matrix in a .npy file or a text table, which may name its rows and columns."""
    with closing(Feed(os.fspath(path))) as feed:
        if feed.fill(_MOST_BYTES, math.inf):
            raise UsageError(f"{path} is larger than the limit of 1 GiB for a matrix")
    try:
        if feed.buffer.startswith(np.lib.format.MAGIC_PREFIX):
            return np.asarray(np.load(io.BytesIO(feed.buffer)), np.float64)
        return _from_text(feed.buffer.decode("utf-8-sig"), feed.name)
    except (ValueError, TypeError, EOFError) as fault:
        raise UsageError(f"{path} does not hold a matrix of numbers: {fault}") from None


def _from_text(text: str, name: str) -> Array:
    if (dialect := dialect_of(text, Options(), name)) is None:
        raise ValueError("it is empty")
    rows = [row for row in rows_of(text, dialect.separator) if row.first_line >= dialect.first_line]
    first = dialect.columns[0]
    start = int(first.holds == "text" or not first.name)
    stop = max(at for at, column in enumerate(dialect.columns) if column.holds != "other" or not at) + 1
    matrix = np.empty((len(rows), stop - start))
    for values, row in zip(matrix, rows, strict=True):
        try:
            if len(row.cells) < stop or any(row.cells[stop:]):
                raise ValueError(f"the row has {len(row.cells):,} cells, not {stop:,}")
            values[:] = [cells.number(cell, dialect.decimal_comma) for cell in row.cells[start:stop]]
        except ValueError as fault:
            raise ValueError(f"line {row.first_line}: {fault}") from None
    return matrix
