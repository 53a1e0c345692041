"""Outputs to a file or to standard output, for a command that keeps no state."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from typing import IO, Any

import numpy as np

from nearflow.errors import UsageError, import_extra
from nearflow.formats import flat
from nearflow.formats.encoders import Encoder, text_encoder
from nearflow.formats.names import compression_of, format_of
from nearflow.formats.terminal import Table
from nearflow.options import Options
from nearflow.outputs import Output, encode_lines

_LEVELS = {"gzip": {"compresslevel": 1}}  # At the module's own level, compressing takes longer than searching.
_ROW_GROUP_ROWS = 2**17
_ROW_GROUP_BYTES = 2**25


@dataclass(frozen=True, slots=True)
class Writer:
    write: Callable[[Sequence[Output]], None]


@contextmanager
def open_writer(path: str | None, options: Options, inputs: Sequence[object] = ()) -> Iterator[Writer]:
    """Write to a file in the format of its extension; None is standard output. `inputs` are never overwritten."""
    if path is None or path == "-":
        yield _standard_output()
        return
    if any(_same_file(source, path) for source in (*inputs, options.reference, options.covariance)):
        raise UsageError(f"{path} is also an input; write the outputs to another file")
    compression = compression_of(path)
    if format_of(path) == "parquet":
        if compression:
            raise UsageError(f"Parquet compresses itself; leave the last extension off {path}")
        with _parquet(path) as writer:
            yield writer
        return
    encoder = text_encoder(path)
    opener = partial(import_module(compression).open, **_LEVELS.get(compression, {})) if compression else open
    with opener(path, "wb") as file:
        yield _appending(file, encoder, flushes=not compression)


def _same_file(source: object, path: str) -> bool:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(path):
        return False
    place = 0 if source == "-" else source
    return os.path.exists(place) and os.path.samefile(place, path)


def _standard_output() -> Writer:
    if not sys.stdout.isatty():
        return _appending(sys.stdout.buffer, Encoder(b"", encode_lines), flushes=True)
    table = Table()

    def show(outputs: Sequence[Output]) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(table.lines(outputs).encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()

    return Writer(show)


def _appending(file: IO[bytes], encoder: Encoder, *, flushes: bool) -> Writer:
    def write(outputs: Sequence[Output]) -> None:
        file.write(encoder.encode(outputs))
        if flushes:
            file.flush()

    file.write(encoder.header)
    return Writer(write)


def _record_batch(pa: Any, outputs: Sequence[Output], schema: Any) -> Any:
    """Arrow repeats each output's head and tail for its neighbours."""

    def arrays(names: Sequence[str], rows: Iterable[flat.Cells]) -> list[Any]:
        columns = zip(names, zip(*rows, strict=True), strict=True)
        return [pa.array(column, schema.field(name).type) for name, column in columns]

    middles = list(map(flat.middles, outputs))
    owners = np.repeat(np.arange(len(outputs)), list(map(len, middles)))
    head = [each.take(owners) for each in arrays(flat.HEAD, map(flat.head, outputs))]
    tail = [each.take(owners) for each in arrays(flat.TAIL, map(flat.tail, outputs))]
    return pa.record_batch([*head, *arrays(flat.MIDDLE, chain.from_iterable(middles)), *tail], schema)


@contextmanager
def _parquet(path: str) -> Iterator[Writer]:
    pa, pq = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    types = {"seq": "int64", "rank": "int32", "distance": "float64", "average": "float64", "truncated": "bool"}
    schema = pa.schema([(name, types.get(name, "string")) for name in flat.COLUMNS])
    held: list[Any] = []
    rows = size = 0

    def flush() -> None:
        nonlocal rows, size
        if held:
            table.write_table(pa.Table.from_batches(held))
        held.clear()
        rows = size = 0

    def write(outputs: Sequence[Output]) -> None:
        nonlocal rows, size
        if outputs:
            held.append(_record_batch(pa, outputs, schema))
            rows, size = rows + held[-1].num_rows, size + held[-1].nbytes
        # Each batch has a cost of its own, however few its rows.
        if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES or len(held) >= 4096:
            flush()

    with open(path, "wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as table:
        try:
            yield Writer(write)
        finally:
            flush()
