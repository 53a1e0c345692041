"""Finds a text table's separator, header and kinds of column from its first rows."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

from nearflow import limits
from nearflow.errors import NearflowError
from nearflow.formats.tables import cells
from nearflow.formats.tables.layout import Column
from nearflow.options import Options

_SAMPLED_ROWS, _SCORED_ROWS = 100, 20
_TYPED = ("numbers", "lists")
# One column of lists with no quotes: its commas separate no cells.
_BARE_LISTS = re.compile(r"[^,;\t|\n]*\n(?:\s*\[[^\[\]]*\])++\s*")

# The csv module's limit, 128 KiB, is less than one printed embedding can take.
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True, slots=True)
class Dialect:
    separator: str
    first_line: int  # Lines before this one are titles and the header.
    columns: list[Column]
    decimal_comma: bool


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def dialect_of(head: str, options: Options, file: str) -> Dialect | None:
    """None when `head` has no row yet."""
    known = {name.casefold() for name in ("op", *options.field_names, *options.field_names.values())}
    separator = _separator(head, known)
    rows = list(islice(rows_of(head, separator), _SAMPLED_ROWS + (options.header_line or 0)))
    if not rows:
        return None
    if options.header_line is None:
        header = _header(rows, known, file)
    else:
        header = next((row for row in rows if row.first_line == options.header_line), None)
        if options.header_line and not header:
            raise NearflowError(f"{file} has no column names on line {options.header_line}")
    width = _width(rows)
    first_line = header.last_line + 1 if header else next(row.first_line for row in rows if len(row.cells) == width)
    names = header.cells if header else [str(number) for number in range(1, width + 1)]
    if names[0].startswith("# "):  # As numpy.savetxt writes a header.
        names = [names[0][2:], *names[1:]]
    elif names[0] == "#" and separator == " ":
        names = names[1:]
    body = [row.cells[: len(names)] for row in rows if row.first_line >= first_line]
    sampled = list(zip_longest(names, *body, fillvalue=""))
    columns = [Column(name, cells.column_kind(values)) for name, *values in sampled]
    numerals = [
        cell for column, each in zip(columns, sampled, strict=True) if column.holds == "numbers" for cell in each
    ]
    if any(name.casefold() == options.time_field.casefold() and cells.are_day_serials(each) for name, *each in sampled):
        _doubt_times(options, file)
    # Between commas, "1,2" is more likely a list.
    return Dialect(separator, first_line, columns, separator != "," and cells.has_decimal_commas(numerals))


def _doubt_times(options: Options, file: str) -> None:
    if "time_unit" not in options.given:
        doubt = "its times look like a spreadsheet's day numbers, but are read as Unix times"
        logging.getLogger("nearflow").warning("warning: %s: %s; if they are days, save them as dates", file, doubt)


def rows_of(head: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    last = 0
    for row in reader:
        first, last = last + 1, reader.line_num
        if any(stripped := [cell.strip() for cell in row]) and not re.fullmatch(r"sep=.?|```\w*", "".join(stripped)):
            yield Row(first, last, stripped)


def _width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _separator(head: str, known: set[str]) -> str:
    """The one that shows a known name, then the most of the text as numbers and lists, then the most even rows."""

    def score(separator: str) -> tuple[bool, int, int]:
        rows = list(islice(rows_of(head, separator), _SCORED_ROWS))
        if not rows or ((width := _width(rows)) == 1 and separator != ","):
            return False, -1, 0
        even = [row.cells for row in rows if len(row.cells) == width]
        typed = sum(len(cell) for row in even for cell in row if cells.kind(cell) in _TYPED and _balanced(cell))
        return any(cell.casefold() in known for row in even for cell in row), typed, len(even) * (width > 1)

    if _BARE_LISTS.fullmatch(head):
        return "\t"
    best = max(",\t;|", key=score)
    first = list(islice(rows_of(head, best), _SCORED_ROWS))
    # Spaces separate only where nothing else does, as numpy.savetxt and word vectors have it.
    alone = first and _width(first) == 1 and '"' not in head and "[" not in head
    return " " if alone and score(" ")[1] > 0 else best


def _balanced(cell: str) -> bool:
    return cell.count("[") == cell.count("]")


def _header(rows: list[Row], known: set[str], file: str) -> Row | None:
    """The likeliest of the rows above the first that looks like data. Any between the two are rejected later."""
    width = _width(rows)
    even = [row for row in rows if len(row.cells) == width]
    below = even[1 : _SCORED_ROWS + 1]
    columns = zip(*(row.cells for row in below), strict=True)
    typed = [at for at, column in enumerate(columns) if cells.column_kind(column) in _TYPED]
    if not below:
        typed = [at for at, cell in enumerate(even[0].cells) if cells.kind(cell) in _TYPED]
    above: list[tuple[int, Row]] = []  # Each with how many known names it has.
    for row in rows:
        named = sum(cell.casefold() in known for cell in row.cells)
        if (
            len(row.cells) == width
            and typed
            and 2 * sum(cells.kind(row.cells[at]) in _TYPED for at in typed) > len(typed)
        ):
            if not any(score for score, _ in above) and _numbered(row, below, named, file):
                return row
            break
        above.append((named, row))
    if not typed:
        return max(above, key=lambda each: each[0] > 0 and len(each[1].cells) == width)[1]
    likely = [(named, len({*row.cells} - {""}), row) for named, row in above if named or 2 * _filled(row) > width]
    return max(likely, key=lambda each: each[:2])[2] if likely else None


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _numbered(row: Row, below: list[Row], named: int, file: str) -> bool:
    """Whether a row of numbers is a header, such as the 0,1,2 that pandas writes."""
    at = [at for at, cell in enumerate(row.cells) if cells.kind(cell) in _TYPED]
    if [row.cells[each] for each in at] != [str(number) for number in range(len(at))]:
        return False
    plain = len(at) == len(row.cells)
    if named or not row.cells[0] or (len(at) > 2 and not plain) or len(at) > 8:
        return True
    if len(at) == 1:
        return plain and bool(below) and cells.kind(below[0].cells[0]) == "lists"
    if below and all(not each.cells[column].lstrip("-").isdigit() for each in below for column in at):
        return True
    raise NearflowError(
        f"{file}: line {row.first_line} could name the columns or be a vector; "
        f"say which with --header-line {row.first_line} or --header-line 0"
    )
