"""A table's rows as events."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nearflow.chunks import Part, Record, Unreadable
from nearflow.formats.tables.layout import Layout
from nearflow.options import Options
from nearflow.stream.fields import TAKES
from nearflow.vectors import Array

_WRITES = ("upsert", "observe")
_NO_VECTOR = ("delete", "unwatch", "tick")


def parts_of(
    vectors: Array | Sequence[Any],
    columns: dict[str, list[Any]],
    lines: Sequence[int],
    layout: Layout,
    options: Options,
) -> list[Part]:
    """`vectors` is a matrix, or has for each row an array, another kind of vector, None or an `Unreadable`.

    A row becomes the same event whichever rows are read with it, since a rejection shows that event.
    """
    ops = columns.get("op") or [None] * len(lines)
    columns = _usable(columns, options)
    if isinstance(vectors, np.ndarray):
        return [Part(vectors=vectors, columns=columns or None, guessed=layout.guessed, lines=lines)]
    parts, start = [], 0
    for shape, run in groupby(vectors, lambda vector: vector.shape if isinstance(vector, np.ndarray) else None):
        rows = list(run)
        span = slice(start, start := start + len(rows))
        cells = {name: values[span] for name, values in columns.items()}
        if shape is not None:
            parts.append(Part(vectors=np.stack(rows), columns=cells or None, guessed=layout.guessed, lines=lines[span]))
        else:
            records = [_record(*row, cells, options) for row in zip(range(len(rows)), rows, ops[span], strict=True)]
            parts.append(Part(records, lines=lines[span]))
    return parts


def named_values(matrix: Array, names: Sequence[str]) -> list[dict[str, float]]:
    """Rows of coordinates as sparse vectors, whose features are the columns' names."""
    return [{names[at]: float(row[at]) for at in np.flatnonzero(row).tolist()} for row in matrix]


def _record(row: int, vector: Any, op: Any, cells: dict[str, list[Any]], options: Options) -> Record:
    if isinstance(vector, Unreadable):
        return vector
    record = {name: values[row] for name, values in cells.items() if values[row] is not None}
    if vector is not None and (op or options.op) not in _NO_VECTOR:
        record[options.vector_field] = vector
    return record


def _usable(columns: dict[str, list[Any]], options: Options) -> dict[str, list[Any]]:
    """Leave out attributes where the op stores none. A table has the same columns in every row, so they are no typo."""
    roles = {"op", *options.field_names.values()}
    if "op" not in columns:
        return {name: values for name, values in columns.items() if name in roles or _uses(options.op, name)}
    ops = [op or options.op for op in columns["op"]]
    return {
        name: values if name in roles else [v if _uses(op, name) else None for v, op in zip(values, ops, strict=True)]
        for name, values in columns.items()
    }


def _uses(op: Any, name: str) -> bool:
    return op in _WRITES or (isinstance(op, str) and name in TAKES.get(op, ()))
