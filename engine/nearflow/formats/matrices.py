"""Files that hold just a matrix, an event a row: .npy, .fvecs and HDF5."""

import logging
import os
import tokenize
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from nearflow import limits
from nearflow.chunks import Part
from nearflow.errors import NearflowError, UsageError, import_extra
from nearflow.formats.rows import Rows
from nearflow.options import Options
from nearflow.vectors import Array

VECS = {"fvecs": "<f4", "ivecs": "<i4", "bvecs": "u1"}

_BATCH_BYTES = 2**22
# What ann-benchmarks calls a distance, where Nearflow's name differs.
_METRICS = {"angular": "cosine", "ip": "dot"}


def _matrix(name: str, shape: tuple[int, ...], dtype: Any, rows: Callable[[int, int], Array], bits: bool) -> Rows:
    """Read a matrix through `rows(start, stop)`. With `bits`, booleans are packed."""
    if dtype.kind not in "biuf":
        raise NearflowError(f"{name} holds values of type {dtype}; expected numbers")
    if len(shape) != 2 or min(shape) < 0:
        raise NearflowError(f"{name} holds an array of shape {shape}; expected a matrix, with a vector in each row")
    count, size = shape
    if count and not 0 < size <= limits.DENSE_VALUES:
        raise NearflowError(f"{name} has rows of {size:,} values; the limit is 1 to {limits.DENSE_VALUES:,}")

    def parts() -> Iterator[Part]:
        step = _BATCH_BYTES // (size * dtype.itemsize)
        for start in range(0, count, step):
            stop = min(start + step, count)
            batch = np.ascontiguousarray(rows(start, stop), dtype.newbyteorder("="))
            packed = np.packbits(batch, axis=1) if bits and dtype.kind == "b" else batch
            yield Part(vectors=packed, lines=range(start + 1, stop + 1))

    return Rows(count, parts())


def _fill(array: Array, file: IO[bytes], offset: int, name: str) -> Array:
    """Read into an array. A memory map would keep the whole file resident, and crash if the file were cut."""
    if os.preadv(file.fileno(), [array.view(np.uint8).data], offset) < array.nbytes:
        raise NearflowError(f"{name} is cut short")
    return array


def npy(file: IO[bytes], name: str, options: Options) -> Rows:
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = header(file)
    except (ValueError, SyntaxError, tokenize.TokenError) as fault:
        raise NearflowError(f"{name} is not a valid .npy file: {str(fault).splitlines()[0]}") from None
    first = file.tell()

    def rows(start: int, stop: int) -> Array:
        if not by_columns:
            offset = first + start * shape[1] * dtype.itemsize
            return _fill(np.empty((stop - start, shape[1]), dtype), file, offset, name)
        columns = np.empty((shape[1], stop - start), dtype)
        for number, column in enumerate(columns):
            _fill(column, file, first + (number * shape[0] + start) * dtype.itemsize, name)
        return columns.T

    matrix = _matrix(name, shape, dtype, rows, options.vectors == "bits")
    if os.fstat(file.fileno()).st_size < first + shape[0] * shape[1] * dtype.itemsize:
        raise NearflowError(f"{name} is cut short: it does not hold the {shape[0]:,} rows that its header names")
    return matrix


def vecs(file: IO[bytes], name: str, kind: str) -> Rows:
    """Each row is its size, as a little-endian int32, then its values."""
    size, dtype = int.from_bytes(file.read(4), "little"), np.dtype(VECS[kind])
    count, rest = divmod(os.fstat(file.fileno()).st_size, 4 + size * dtype.itemsize)
    if rest:
        raise NearflowError(
            f"{name} is cut short or is no .{kind} file: it does not divide into rows of {size:,} values"
        )

    def rows(start: int, stop: int) -> Array:
        row = np.dtype([("size", "<i4"), ("values", dtype, (size,))])
        batch = _fill(np.empty(stop - start, row), file, start * row.itemsize, name)
        if len(odd := np.flatnonzero(batch["size"] != size)):
            raise NearflowError(f"{name}, row {start + odd[0] + 1}: it does not have {size:,} values, as the first has")
        return batch["values"]

    return _matrix(name, (count, size), dtype, rows, bits=False)


def hdf5(file: IO[bytes], name: str, options: Options) -> Rows:
    h5py = import_extra("h5py", "hdf5")
    try:
        root = h5py.File(file)
        found: dict[str, Any] = {}
        root.visititems(lambda path, each: found.update({path: each}) if getattr(each, "ndim", 0) == 2 else None)
    except (OSError, RuntimeError) as fault:
        raise NearflowError(f"{name} is not a valid HDF5 file: {fault}") from None
    dataset = found[_dataset_name(list(found), options, name)]
    if dataset.external or dataset.is_virtual:
        raise NearflowError(f"{name} keeps {dataset.name} in other files, which Nearflow does not open")
    distance = root.attrs.get("distance")
    if isinstance(distance, str) and distance != "euclidean" and "metric" not in options.given:
        logging.getLogger("nearflow").warning(
            "note: %s is meant for --metric %r", name, _METRICS.get(distance, distance)
        )

    def rows(start: int, stop: int) -> Array:
        try:
            batch: Array = dataset[start:stop]
        except OSError as fault:
            raise NearflowError(f"{name} cannot be read after row {start:,}: {fault}") from None
        return batch

    return _matrix(name, dataset.shape, dataset.dtype, rows, options.vectors == "bits")


def _dataset_name(names: list[str], options: Options, file: str) -> str:
    """ann-benchmarks keeps its items in `train` and its queries in `test`."""
    wanted = [options.vector_field.strip("/")]
    if options.vector_field == "vector":
        wanted += ["test" if options.op == "query" else "train", *(names if len(names) == 1 else [])]
    if (name := next((name for name in wanted if name in names), None)) is None:
        raise UsageError(f"{file}: name a matrix with --vector-field; it has {', '.join(map(repr, names)) or 'none'}")
    return name
