"""Events from Parquet."""

import math
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import IO, Any

import msgspec
import numpy as np

from nearflow.chunks import CHUNK_BYTES, Part
from nearflow.errors import NearflowError, import_extra
from nearflow.formats.rows import Rows
from nearflow.formats.tables.events import named_values, parts_of
from nearflow.formats.tables.layout import Column, Holds, Layout, layout_of
from nearflow.options import Options
from nearflow.vectors import Array

pq = import_extra("pyarrow.parquet", "parquet")
pa = import_extra("pyarrow", "parquet")

_BATCH_ROWS = 16_384


def parquet(file: IO[bytes], name: str, options: Options) -> Rows:
    try:
        # Without a buffer, a column is read a whole row group at a time, however large that is.
        table = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        schema = table.schema_arrow
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    except (pa.ArrowException, OSError, ValueError) as fault:
        raise NearflowError(f"{name} is not a valid Parquet file: {fault}") from None
    if not table.metadata.num_rows:
        return Rows(0, iter(()))
    columns = [Column(field.name.strip(), _holds(field.type, options), field.name in indexes) for field in schema]
    return Rows(table.metadata.num_rows, _parts(table, layout_of(columns, options, name), options, name))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _holds(kind: Any, options: Options) -> Holds:
    kind = getattr(kind, "storage_type", kind)
    if _is_number(kind):
        return "numbers"
    if _is_list(kind) and (_is_number(kind.value_type) or options.vectors == "sparse"):
        return "lists"
    if pa.types.is_map(kind) and options.vectors == "sparse":
        return "lists"
    return "text" if kind in (pa.string(), pa.large_string(), pa.string_view()) else "other"


def _batch_rows(table: Any) -> int:
    """By size in memory as well as on disk, where a page of zeros takes almost nothing."""
    metadata = table.metadata
    stored = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    size: int = max(8 * metadata.num_columns, stored // metadata.num_rows)
    if lists := [
        field.name for field in table.schema_arrow if _is_list(getattr(field.type, "storage_type", field.type))
    ]:
        first = next(table.iter_batches(16, columns=lists, use_threads=False))
        size = max(size, first.nbytes // first.num_rows)
    return max(1, min(_BATCH_ROWS, CHUNK_BYTES // size))


def _parts(table: Any, layout: Layout, options: Options, name: str) -> Iterator[Part]:
    done = 0
    try:
        for batch in table.iter_batches(_batch_rows(table), use_threads=False):
            fields = {field: _field(field, batch.column(at), options) for at, field in layout.fields.items()}
            lines = range(done + 1, (done := done + batch.num_rows) + 1)
            yield from parts_of(_vectors(batch, layout, options), fields, lines, layout, options)
        if done < table.metadata.num_rows:
            raise ValueError("it has fewer rows than its footer says")
    except (pa.ArrowException, OSError, ValueError, OverflowError, TypeError, StopIteration) as fault:
        raise NearflowError(f"{name} cannot be read after row {done:,}: {' '.join(str(fault).split())}") from None


def _vectors(batch: Any, layout: Layout, options: Options) -> Array | list[Any]:
    if layout.vector is not None:
        return _whole_vectors(batch.column(layout.vector), options)
    if not layout.coordinates:
        return [None] * batch.num_rows
    chosen = batch.select(layout.coordinates)
    if set(chosen.schema.types) in ({pa.float32()}, {pa.float64()}):
        matrix = chosen.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    else:
        matrix = np.stack(list(map(_numbers, chosen.columns))).T
    if options.vectors == "sparse":
        names = [name.strip() for name in chosen.schema.names]
        return named_values(np.where(np.isnan(matrix), 0, matrix), names)
    return np.ascontiguousarray(matrix)


def _numbers(column: Any) -> Array:
    """A null becomes NaN, which the dataflow rejects. Whether one is there must not change the others' type."""
    exact = pa.types.is_floating(column.type)
    values: Array = (column if exact else column.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False)
    return values


def _whole_vectors(column: Any, options: Options) -> Array | list[Any]:
    column = getattr(column, "storage", column)
    kind = column.type
    if options.vectors == "bits" and _is_list(kind) and kind.value_type == pa.uint8():
        return [row if row is None or None in row else bytes(row).hex() for row in column.to_pylist()]
    if options.vectors != "dense" or not _is_list(kind) or not _is_number(kind.value_type):
        return _values(column)
    values = _numbers(column.flatten())
    if pa.types.is_fixed_size_list(kind):
        sizes = np.full(len(column), kind.list_size)
    else:
        sizes = np.diff(column.offsets.to_numpy())
    if not column.null_count and sizes.min() == sizes.max() > 0:
        return values.reshape(len(column), -1)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    rows = np.split(values, np.cumsum(sizes * present)[:-1])
    return [row if there else None for row, there in zip(rows, present, strict=True)]


def _field(name: str, column: Any, options: Options) -> list[Any]:
    values = _values(column)
    if name in (options.id_field, options.key_field, "k") and pa.types.is_floating(column.type):
        # pandas stores whole numbers as floats in a column that has gaps.
        return [int(value) if value is not None and value.is_integer() else value for value in values]
    return values


def _values(column: Any) -> list[Any]:
    """As JSON values."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    if not column.null_count and pa.types.is_integer(kind):
        values: list[Any] = column.to_numpy().tolist()
    elif pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_()):
        values = column.to_pylist()
    else:
        values = list(map(_json_value, column.to_pylist(maps_as_pydicts="lossy")))
    return values


def _json_value(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list):
        return list(map(_json_value, value))
    if isinstance(value, dict):
        # A struct has every field in every row, null where the row had none.
        return {str(name): _json_value(each) for name, each in value.items() if each is not None}
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return msgspec.to_builtins(value, enc_hook=lambda other: other.isoformat())
