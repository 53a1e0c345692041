"""Outputs as bytes, in the formats that can be appended to."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from msgspec import UNSET

from nearflow.errors import UsageError
from nearflow.outputs import Alert, Output, Rejected, Result, encode, encode_lines

COLUMNS = (
    *("type", "seq", "id", "key", "time", "rank", "neighbor", "distance", "attrs"),
    *("rule", "watch", "truncated", "vote", "average", "error", "event"),
)
SEPARATORS = {".csv": ",", ".tsv": "\t"}

# What a spreadsheet would run. A leading apostrophe gets another, so that the guard can be undone.
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r\n']")


@dataclass(frozen=True, slots=True)
class Encoder:
    """A file is `header`, then `encode(outputs)` any number of times. The bytes do not depend on the batching."""

    header: bytes
    encode: Callable[[Sequence[Output]], bytes]


def encoder_for(path: str) -> Encoder:
    """The encoder that a file's extension asks for."""
    suffix = PurePath(path).suffix.lower()
    if suffix in (".parquet", ".pq", ".gz", ".zst"):
        raise UsageError(
            f"`run` appends to its output as it commits, which a {suffix} file does not allow; write .jsonl or .csv"
        )
    if separator := SEPARATORS.get(suffix):
        return Encoder(_table([COLUMNS], separator), lambda outputs: _table(_rows(outputs), separator))
    return Encoder(b"", encode_lines)


def _table(rows: Any, separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    return None if value is None or value is UNSET else encode(value).decode()


def _rows(outputs: Sequence[Output]) -> Iterator[tuple[Any, ...]]:
    """A row for each neighbour, and one for an output that has none."""
    for output in outputs:
        head = (output.type, output.seq, _cell(getattr(output, "id", None)), _cell(output.key), _cell(output.time))
        if isinstance(output, Rejected):
            yield *head, *[None] * 9, _cell(output.error), _cell(output.event)
        elif isinstance(output, Alert):
            yield (
                *head,
                None,
                _cell(output.neighbor),
                output.distance,
                None,
                output.rule,
                _cell(output.watch),
                *[None] * 5,
            )
        else:
            if isinstance(output, Result):
                tail = (None, None, output.truncated or None, output.vote, output.average, None, None)
            else:
                tail = (None, output.watch, None, None, None, None, None)
            cells = tuple(map(_cell, tail))
            for rank, neighbor in enumerate(output.neighbors, 1):
                yield *head, rank, _cell(neighbor.id), neighbor.distance, _cell(neighbor.attrs), *cells
            if not output.neighbors:
                yield *head, None, None, None, None, *cells
