"""Reading each input format beside its fastest library reader, on one thread, and memory at ten times the size."""

import gzip
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

# Read when Polars is imported.
os.environ.setdefault("POLARS_MAX_THREADS", "1")

import h5py
import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from backports import zstd

from nearflow.chunks import Chunk
from nearflow.connectors.file import FileSource
from nearflow.options import Options
from nearflow.prepared import with_metric
from nearflow.stream.decode import Decoder
from nearflow.stream.packing import Packing
from nearflow.vectors import Array
from scripts.benchmarks.harness import data, processes, timing
from scripts.benchmarks.harness.figure import Figure

ROWS = {"sift": 40_000, "text": 8_000, "shuttle": 40_000}  # Whole numbers, fractions, and just 9 values a row.
MEMORY_ROWS = 30_000
BATCH = 1024


class Item(msgspec.Struct, gc=False):
    id: str
    vector: list[float]


def _table(matrix: Array, as_lists: bool) -> pa.Table:
    ids = {"id": [f"item{n}" for n in range(len(matrix))]}
    if as_lists:
        offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
        return pa.table(ids | {"vector": pa.ListArray.from_arrays(offsets, matrix.ravel())})
    return pa.table(ids | {f"x{n}": column for n, column in enumerate(matrix.T)})


def _save_lists_csv(path: Path, matrix: Array) -> None:
    lists = pl.format("[{}]", pl.col("vector").cast(pl.List(pl.String)).list.join(", "))
    pl.DataFrame(_table(matrix, True)).with_columns(vector=lists).write_csv(path)


def _save_hdf5(path: Path, matrix: Array) -> None:
    with h5py.File(path, "w") as file:
        file["train"] = matrix


def _save_packed(pack: Callable[[bytes], bytes], path: Path, matrix: Array) -> None:
    path.write_bytes(pack(pl.DataFrame(_table(matrix, False)).write_csv().encode()))


def _load_hdf5(path: Path) -> Array:
    with h5py.File(path) as file:
        return file["train"][:]


def _load_fvecs(path: Path) -> Array:
    words = np.fromfile(path, np.int32)
    return np.ascontiguousarray(words.reshape(-1, words[0] + 1)[:, 1:]).view(np.float32)


_CSV = {
    "Polars": lambda path: pl.read_csv(path, infer_schema_length=100),
    "PyArrow": lambda path: pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False)),
}
_PARQUET = {"Polars": pl.read_parquet, "PyArrow": lambda path: pq.read_table(path, use_threads=False)}
# Columns are not vectors until they have been turned into rows.
_PARQUET_MATRIX = {
    "Polars, to a matrix": lambda path: pl.read_parquet(path).drop("id").to_numpy(order="c"),
    "PyArrow, to a matrix": lambda path: np.stack(_PARQUET["PyArrow"](path).columns[1:], axis=1),
}

# For each file: how to write it, and the libraries that read it.
FORMATS: dict[str, tuple[Callable[[Path, Array], object], dict[str, Callable[[Path], object]]]] = {
    "events.jsonl": (
        lambda path, matrix: pl.DataFrame(_table(matrix, True)).write_ndjson(path),
        {
            "Polars": pl.read_ndjson,
            "PyArrow": lambda path: pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False)),
            "msgspec": lambda path: msgspec.json.Decoder(Item).decode_lines(path.read_bytes()),
        },
    ),
    "array.json": (
        lambda path, matrix: pl.DataFrame(_table(matrix, True)).write_json(path),
        {"Polars": pl.read_json, "msgspec": lambda path: msgspec.json.decode(path.read_bytes(), type=list[Item])},
    ),
    "columns.csv": (lambda path, matrix: pl.DataFrame(_table(matrix, False)).write_csv(path), _CSV),
    "columns.csv.gz": (partial(_save_packed, partial(gzip.compress, compresslevel=1)), _CSV),
    "columns.csv.zst": (partial(_save_packed, zstd.compress), _CSV),
    "lists.csv": (
        _save_lists_csv,
        {"Polars": lambda path: pl.read_csv(path)["vector"].str.json_decode(pl.List(pl.Float64))},
    ),
    "lists.parquet": (lambda path, matrix: pq.write_table(_table(matrix, True), path), _PARQUET),
    "columns.parquet": (lambda path, matrix: pq.write_table(_table(matrix, False), path), _PARQUET_MATRIX),
    "matrix.npy": (np.save, {"NumPy": np.load}),
    "matrix.fvecs": (
        lambda path, matrix: np.insert(matrix.view(np.int32), 0, matrix.shape[1], axis=1).tofile(path),
        {"NumPy": _load_fvecs},
    ),
    "matrix.hdf5": (_save_hdf5, {"h5py": _load_hdf5}),
}


def _chunks(path: Path) -> Iterator[Chunk]:
    with closing(FileSource(path, _options(path), resumable=False)) as source:
        while not (chunk := source.read(BATCH, 1)).end:
            yield chunk
        yield chunk


def _options(path: Path) -> Options:
    return Options.of(vector_field="x*" if path.name.startswith("columns") else None)


def _vectors(path: Path) -> Iterator[Array | list[bytes]]:
    """JSON becomes numbers only in the dataflow's decoder, so its time counts, with all its checks of each event."""
    decoder = Decoder(with_metric(Options()))
    for chunk in _chunks(path):
        if ".json" in path.name:
            yield [event.vector for events in decoder.decode(chunk).events for event in events]
        else:
            yield from (part.vectors for part in chunk.parts)


def _check(path: Path, matrix: Array) -> None:
    pieces = [
        Packing("dense", "float32").unpack(each, matrix.shape[1]) if isinstance(each, list) else each
        for each in _vectors(path)
    ]
    if not np.array_equal(np.concatenate(pieces).astype(np.float32), matrix):
        raise AssertionError(f"{path.name} was misread")


def bench_speed() -> Iterator[Figure]:
    pa.set_cpu_count(1)
    for name, rows in ROWS.items():
        matrix = np.ascontiguousarray(data.load(name, rows), np.float32)
        for file, (save, peers) in FORMATS.items():
            with processes.scratch() as folder:
                save(path := folder / file, matrix)
                _check(path, matrix)
                sides = {peer: partial(load, path) for peer, load in peers.items()}
                sides["ours"] = lambda path=path: sum(map(len, _vectors(path)))
                seconds = timing.best_seconds(sides, rounds=2, least=0.1, clock=time.process_time)
            best = min(peers, key=seconds.__getitem__)
            ours, theirs = (1e6 * seconds[side] / rows for side in ("ours", best))
            yield Figure(f"read {file}, {name}", ours, "CPU µs a row", theirs, best, at_most=2)


_PEAK = """
import re, sys
from nearflow.connectors.file import FileSource, Options
source = FileSource(sys.argv[1], Options.of(vector_field=sys.argv[2]))
while not source.read(1024, 1).end:
    pass
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def bench_memory() -> Iterator[Figure]:
    matrix = np.ascontiguousarray(data.load("sift", 10 * MEMORY_ROWS), np.float32)
    for file, (save, _) in FORMATS.items():
        peaks = []
        for rows in (MEMORY_ROWS, 10 * MEMORY_ROWS):
            with processes.scratch() as folder:
                save(path := folder / file, matrix[:rows])
                command = [sys.executable, "-c", _PEAK, path, _options(path).vector_field]
                peaks.append(int(subprocess.check_output(command)) / 1024)
        yield Figure(f"peak memory, {file} ten times as long", peaks[1], "MiB", peaks[0], "a tenth", at_most=1.25)
