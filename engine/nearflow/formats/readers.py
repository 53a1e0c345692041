"""Chooses a file's reader: by its first bytes where they tell, else by its name, else by `--format`."""

import codecs
import re
from collections.abc import Callable
from typing import IO

from nearflow.errors import NearflowError, UsageError
from nearflow.formats import matrices, recording
from nearflow.formats.feed import Feed
from nearflow.formats.json_array import JsonArray
from nearflow.formats.lines import Lines
from nearflow.formats.names import format_of
from nearflow.formats.reader import Reader
from nearflow.formats.rows import RowReader, Rows
from nearflow.formats.tables.delimited import Delimited
from nearflow.options import Options

_MAGIC = {b"\x93NUMPY": "npy", b"PAR1\x15": "parquet", b"\x89HDF": "hdf5"}
_REFUSED = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16 text; save it as UTF-8",
    (b"PK\x03\x04",): "a zip archive, such as .xlsx or .npz; save the table as CSV, or the matrix as .npy",
    (b"\xfd7zXZ", b"BZh91AY"): "compressed with xz or bzip2; use gzip or zstd, or unpack it into standard input",
    (recording.MAGIC,): "a recording; only `nearflow replay FILE` reads one",
}
_LONGEST_MAGIC = 8
_HEAD_BYTES = 2**16
_ARRAY = re.compile(rb"\s*\[\s*[\[{\]]")
_TWO_LINES = re.compile(rb"\s*\[[^\n]*\]\s*\n\s*[\[{]")


def open_reader(feed: Feed, options: Options, wait: float) -> Reader | None:
    """None while a pipe or a followed file has yet to give enough to tell."""
    if feed.regular:
        feed.fill(_HEAD_BYTES, 0)
    while not _telling(feed.buffer) and not feed.ended:
        if not feed.more(wait) and not feed.ended:
            return None
    kind = _format(feed, options)
    if feed.follow and not (feed.plain and kind in ("jsonl", "csv", "tsv")):
        raise UsageError(f"--follow needs plain JSON Lines, CSV or TSV, which can be appended to; {feed.name} is not")
    if kind == "jsonl":
        return Lines(feed)
    if kind == "json":
        return JsonArray(feed, options)
    if kind in ("csv", "tsv"):
        return Delimited(feed, options)
    return RowReader(feed, _opener(kind, feed.name, options))


def _telling(head: bytearray) -> bool:
    """An opening bracket tells nothing until what follows it has come."""
    text = bytes(head[:_HEAD_BYTES]).removeprefix(codecs.BOM_UTF8).strip()
    return len(head) >= _HEAD_BYTES or (text not in (b"", b"[") and (len(head) >= _LONGEST_MAGIC or b"\n" in head))


def _format(feed: Feed, options: Options) -> str:
    head = bytes(feed.buffer[:_HEAD_BYTES])
    named = format_of(feed.name) or options.format
    if named in matrices.VECS:
        return str(named)
    for starts, what in _REFUSED.items():
        if head.startswith(starts):
            raise NearflowError(f"{feed.name} is {what}")
    if kind := next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None):
        return kind
    if named not in (None, "json", "jsonl"):
        return str(named)
    text = head.removeprefix(codecs.BOM_UTF8)
    if _ARRAY.match(text) and not _TWO_LINES.match(text):
        return "json"
    is_table = named is None and feed.regular and text.strip() and not re.search(rb"(?m)^[ \t]*[\[{]", text)
    return "csv" if is_table and feed.name != "standard input" else "jsonl"


def _opener(kind: str, name: str, options: Options) -> Callable[[IO[bytes]], Rows]:
    if kind in matrices.VECS:
        return lambda file: matrices.vecs(file, name, kind)
    if kind == "parquet":
        from nearflow.formats.tables.parquet import parquet

        return lambda file: parquet(file, name, options)
    return lambda file: (matrices.npy if kind == "npy" else matrices.hdf5)(file, name, options)
