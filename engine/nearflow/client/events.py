"""Python values as the events that the engine reads."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from nearflow.chunks import Part
from nearflow.client import letters
from nearflow.client.letters import STANDARD_NAMES
from nearflow.client.mailbox import Letter
from nearflow.errors import BadEvent, UsageError
from nearflow.store import inbox
from nearflow.vectors import Array


def one(op: str, vector: Any, fields: Mapping[str, Any]) -> Letter:
    """An array goes as raw bytes, beside the other fields' JSON."""
    event = _checked(fields)
    row = _numbers(vector)
    if row is not None and not (row.size and row.shape in ((row.size,), (1, row.size))):
        raise BadEvent(f"a vector must be one row of numbers, not an array of shape {row.shape}")
    if row is None and vector is not None:
        event["vector"] = _written_out(vector)
    part = Part([inbox.as_json(event)], None if row is None else row.reshape(1, -1), op=op)
    return Letter(part, STANDARD_NAMES, writes=op != "query")


def many(op: str, vectors: Any, columns: Mapping[str, Any], shared: Mapping[str, Any]) -> Iterator[Letter]:
    """One event a vector. `columns` hold a value for each event, and `shared` one for all."""
    matrix, shared = _numbers(vectors), _checked(shared)
    if matrix is not None and matrix.size and matrix.ndim != 2:
        raise UsageError(f"vectors must have one row an event, not the shape {matrix.shape}")
    count = vectors.shape[0] if hasattr(vectors, "shape") else len(vectors)
    lists = {name: _column(name, values, count) for name, values in columns.items() if values is not None}
    if matrix is None or not matrix.size:
        rows = vectors.tocsr() if hasattr(vectors, "tocsr") else vectors
        events = ({"vector": _written_out(row)} | _row(lists, n) | shared for n, row in enumerate(rows))
        return letters.of_records(events, STANDARD_NAMES, op=op)
    if lists:
        part = Part(vectors=matrix, columns=lists | {name: [each] * count for name, each in shared.items()}, op=op)
    else:
        part = Part([inbox.as_json(shared)] * count, matrix, op=op)
    return letters.of_part(part, STANDARD_NAMES, writes=op != "query")


def _row(columns: Mapping[str, Sequence[Any]], number: int) -> dict[str, Any]:
    return {name: values[number] for name, values in columns.items()}


def _column(name: str, values: Any, count: int) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__") or len(values) != count:
        raise UsageError(f"{name} must be a sequence with one value for each of the {count:,} vectors")
    is_plain_array = isinstance(values, np.ndarray) and values.dtype.kind != "M"
    return list(values.tolist() if is_plain_array else values)


def _checked(fields: Mapping[str, Any]) -> dict[str, Any]:
    event = {
        name: value.total_seconds() if isinstance(value, timedelta) else value
        for name, value in fields.items()
        if value is not None
    }
    for name in ("radius", "diversity", "time", "ttl", "cooldown"):
        # JSON would turn these into null, which reads as missing.
        if isinstance(value := event.get(name), float | np.floating) and not math.isfinite(value):
            raise BadEvent(f"{name} must be a finite number, not {value}")
    return event


def _numbers(value: Any) -> Array | None:
    """An array, series or tensor of numbers, or lists of floats, as an array; None for anything else."""
    if hasattr(value, "__array__"):
        return array if (array := np.asarray(value)).dtype.kind in "fiub" else None
    if _starts_with_float(value) or (isinstance(value, list | tuple) and value and _starts_with_float(value[0])):
        with contextlib.suppress(ValueError):  # The rows differ in size.
            return array if (array := np.asarray(value)).dtype.kind == "f" else None
    return None


def _starts_with_float(value: Any) -> bool:
    """If so, it is a dense vector. A list of integers may name a sparse one's entries."""
    if isinstance(value, np.ndarray):
        return np.issubdtype(value.dtype, np.floating)
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], float | np.floating)


def _written_out(vector: Any) -> Any:
    """The JSON form of one vector: bytes are bits, and a SciPy row is sparse."""
    if isinstance(vector, bytes | bytearray):
        return vector.hex()
    if hasattr(vector, "tocoo"):
        entries = vector.tocoo(copy=True)
        if entries.ndim == 2 and entries.shape[0] != 1:
            raise BadEvent(f"a vector must be one row of numbers, not a matrix of shape {entries.shape}")
        entries.sum_duplicates()
        return dict(zip(entries.col.tolist(), entries.data.tolist(), strict=True))
    return vector
