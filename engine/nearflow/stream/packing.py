"""One vector as bytes: the form in which it travels with its event and is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from nearflow.vectors import Array, Kind, Sparse, Vectors, offsets_of


class _Entries(msgspec.Struct, array_like=True, gc=False):
    features: bytes
    values: bytes
    names: msgspec.Raw


_entries = msgspec.msgpack.Decoder(_Entries).decode


def features_of(names: Sequence[str]) -> Array:
    """Hashes give sparse entries one order, and so one sum, on every worker and in every run."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names)).view(np.int64)


def _rows(matrix: Array) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(matrix).view(f"V{matrix[0].nbytes}").ravel().tolist()
    return rows


def _whole_bytes(matrix: Array) -> Array | None:
    """The matrix as uint8 if nothing is lost, as with pixels and many descriptors."""
    with np.errstate(invalid="ignore"):
        narrow = matrix.astype(np.uint8)
    return narrow if (narrow == matrix).all() else None


@dataclass(frozen=True, slots=True)
class Packing:
    """Bits are `packbits` rows. Dense values are little-endian floats, or one byte each, as their length shows."""

    kind: Kind
    dtype: str

    def pack(self, matrix: Array) -> list[bytes]:
        if self.kind == "dense" and float(matrix[0, 0]).is_integer() and (narrow := _whole_bytes(matrix)) is not None:
            return _rows(narrow)
        return _rows(matrix)

    def pack_sparse(self, sparse: Sparse, names: list[str]) -> list[bytes]:
        """`names` has the name of each entry."""
        encode, ends = msgspec.msgpack.encode, sparse.offsets.tolist()
        return [
            encode((sparse.features[start:end].data, sparse.values[start:end].data, names[start:end]))
            for start, end in pairwise(ends)
        ]

    def blank(self, dim: int | None) -> bytes:
        if dim is None:
            return msgspec.msgpack.encode((b"", b"", []))
        return bytes((dim + 7) // 8 if self.kind == "bits" else dim)

    def unpack(self, packed: Sequence[bytes], dim: int | None) -> Vectors:
        if dim is None:
            rows = list(map(_entries, packed))
            return Sparse(
                offsets_of([len(row.features) // 8 for row in rows]),
                np.frombuffer(bytearray().join([row.features for row in rows]), np.int64),
                np.frombuffer(bytearray().join([row.values for row in rows]), self.dtype),
            )
        joined = bytearray().join(packed)
        if self.kind == "bits":
            return np.frombuffer(joined, np.uint8).reshape(len(packed), (dim + 7) // 8)
        if len(joined) == len(packed) * dim:
            return np.frombuffer(joined, np.uint8).reshape(len(packed), dim).astype(self.dtype)
        if len(joined) < len(packed) * dim * np.dtype(self.dtype).itemsize:
            wide = [np.frombuffer(row, np.uint8).astype(self.dtype).data if len(row) == dim else row for row in packed]
            joined = bytearray().join(wide)
        return np.frombuffer(joined, self.dtype).reshape(len(packed), dim)

    def as_json(self, packed: bytes, dim: int | None) -> Any:
        """The vector as an event would spell it."""
        if dim is None:
            row = _entries(packed)
            names = msgspec.msgpack.decode(row.names)
            return dict(zip(names, np.frombuffer(row.values, self.dtype).tolist(), strict=True))
        if self.kind == "bits":
            return packed.hex()[: dim // 4]
        return np.frombuffer(packed, np.uint8 if len(packed) == dim else self.dtype).tolist()
