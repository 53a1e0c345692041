"""Reads what users pass in Python as `Vectors`."""

from typing import Any

import numpy as np

from nearflow.errors import UsageError
from nearflow.vectors import Array, Kind, Sparse, Vectors, offsets_of


def is_sparse(given: Any) -> bool:
    return isinstance(given, Sparse) or hasattr(given, "tocsr")


def one_row(given: Any) -> Any:
    """One vector as a collection of one."""
    if isinstance(given, Sparse):
        return given
    return given.reshape(1, -1) if is_sparse(given) else [given]


def read(given: Any, kind: Kind, dtype: Any = np.float64, *, text: bool = False) -> Vectors:
    """Rows of finite values. With `text`, a dense row may be a string, which is read as its code points."""
    if kind == "bits":
        return _bits(given)
    if is_sparse(given):
        sparse = _sparse(given, dtype)
        return sparse if kind == "sparse" else _rounded(given.toarray(), dtype)
    dense = _rounded(_matrix([_code_points(row) for row in given] if text and has_text(given) else given), dtype)
    if kind == "dense":
        return dense
    rows, columns = np.nonzero(dense)
    return Sparse(offsets_of(np.count_nonzero(dense, axis=1)), columns.astype(np.int64), dense[rows, columns])


def width(given: Any, vectors: Vectors) -> int | None:
    """The number of columns, which a `Sparse` does not have."""
    if isinstance(vectors, Sparse):
        return None if isinstance(given, Sparse) else int(np.shape(given)[-1])
    return int(vectors.shape[1])


def has_text(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(isinstance(row, str) for row in given)
    return isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "UO"


def _code_points(row: Any) -> Any:
    return [ord(letter) for letter in row] if isinstance(row, str) else row


def _matrix(given: Any) -> Array:
    try:
        matrix = np.asarray(given)
    except ValueError:
        raise UsageError("the vectors differ in length") from None
    if matrix.dtype.kind not in "biufO":
        raise UsageError(f"vectors must hold real numbers, not {matrix.dtype.name}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise UsageError(f"expected vectors of at least one value, one a row; got an array of shape {matrix.shape}")
    return matrix


def _rounded(values: Array, dtype: Any) -> Array:
    try:
        with np.errstate(over="ignore"):
            rounded = np.ascontiguousarray(values, dtype)
    except (TypeError, ValueError, OverflowError) as cause:
        raise UsageError(f"vectors must hold real numbers: {cause}") from None
    if not np.isfinite(rounded).all():
        raise UsageError(f"a vector holds NaN, infinity or a value too large for {rounded.dtype.name}")
    return rounded


def _sparse(given: Any, dtype: Any) -> Sparse:
    if isinstance(given, Sparse):
        offsets, features, values = given.offsets, given.features, _rounded(given.values, dtype)
    else:
        matrix = given.tocsr(copy=True)
        matrix.sum_duplicates()
        offsets, features, values = matrix.indptr, matrix.indices, _rounded(matrix.data, dtype)
    kept = values != 0
    return Sparse(offsets_of(kept)[offsets], features[kept].astype(np.int64), values[kept])


def _bits(given: Any) -> Array:
    try:
        matrix = _matrix([_hex(row) for row in given] if has_text(given) else given)
    except ValueError as cause:
        raise UsageError(f"bit vectors are hex strings or numpy.packbits rows: {cause}") from None
    if matrix.dtype.kind not in "iu" or (matrix.size and not 0 <= matrix.min() <= matrix.max() <= 255):
        raise UsageError("bit vectors are hex strings or numpy.packbits rows, whose values are whole and 0 to 255")
    return np.ascontiguousarray(matrix, np.uint8)


def _hex(row: Any) -> Any:
    return list(bytes.fromhex(row + "0" * (len(row) % 2))) if isinstance(row, str) else row
