"""Outputs as bytes, in the formats that can be appended to."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nearflow.errors import UsageError
from nearflow.formats import flat
from nearflow.formats.names import compression_of, format_of
from nearflow.outputs import Output, encode_lines

SEPARATORS = {"csv": ",", "tsv": "\t"}

# What a spreadsheet would run. A leading apostrophe gets another, so that the guard can be undone.
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r\n']")


@dataclass(frozen=True, slots=True)
class Encoder:
    """A file is `header`, then `encode(outputs)` any number of times. The bytes do not depend on the batching."""

    header: bytes
    encode: Callable[[Sequence[Output]], bytes]


def encoder_for(path: str) -> Encoder:
    """The encoder for a file that grows with each commit."""
    if compression_of(path) or format_of(path) == "parquet":
        raise UsageError(
            f"`run` appends to its output at each commit, which the format of {path} does not allow; write .jsonl or "
            ".csv, or use --record and then `nearflow replay RECORDING -o FILE`"
        )
    return text_encoder(path)


def text_encoder(path: str) -> Encoder:
    """CSV or TSV where the name says so, else JSON Lines."""
    kind = format_of(path) or "jsonl"
    if separator := SEPARATORS.get(kind):
        return Encoder(_table([flat.COLUMNS], separator), lambda outputs: _table(flat.rows(outputs, _cell), separator))
    if kind not in ("jsonl", "json"):
        raise UsageError(f"outputs cannot be written as {kind}; name a .jsonl, .csv, .tsv or .parquet file")
    return Encoder(b"", encode_lines)


def _table(rows: Iterable[Sequence[Any]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str | None:
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else flat.as_text(value)
