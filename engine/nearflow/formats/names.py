"""What a file's name says of its format."""

from pathlib import PurePath

_COMPRESSIONS = {".gz": "gzip", ".zst": "backports.zstd", ".zstd": "backports.zstd"}
_FORMATS = {
    **{f".{name}": name for name in ("jsonl", "json", "csv", "tsv", "parquet", "npy", "hdf5")},
    **{f".{name}": name for name in ("fvecs", "ivecs", "bvecs")},
    ".ndjson": "jsonl",
    ".tab": "tsv",
    ".pq": "parquet",
    ".h5": "hdf5",
}


def compression_of(path: str) -> str | None:
    """The name of the module whose `open` writes such a file."""
    return _COMPRESSIONS.get(PurePath(path.lower()).suffix)


def format_of(path: str) -> str | None:
    name = PurePath(path.lower())
    return _FORMATS.get((name.with_suffix("") if compression_of(path) else name).suffix)
