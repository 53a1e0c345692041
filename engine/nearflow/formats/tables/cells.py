"""What the text in a cell means."""

import ast
import contextlib
import re
import warnings
from collections.abc import Sequence
from datetime import date
from typing import Any

import msgspec
import numpy as np

from nearflow import limits
from nearflow.formats.tables.layout import Holds
from nearflow.vectors import Array

# Possessive, or a long run of digits that is no number would take quadratic time.
_PLAIN = r"[-+−]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
# Also numbers that cannot be read safely, such as 1,234 or (5): their rows are rejected, not their column ignored.
_NUMERAL = re.compile(rf"{_PLAIN}|[-+−(]?(?:\d++|\d{{1,3}}(?:[.,'\s]\d{{3}})+)(?:[.,]\d+(?:[eE][-+]?\d+)?)?[-)]?")
_LIST = re.compile(rf"(?:array\(|tensor\()?[\[({{]\s*(?:(?:np\.\w+\()?{_PLAIN}|True|False|true|false)")
_BARE_LIST = re.compile(rf"{_PLAIN}(?:(?:\s*[,;]\s*|\s+){_PLAIN}){{2}}")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_CODE = re.compile(r"0\d+")
_WRAPPING = re.compile(r"np\.\w+\(|^\s*(?:array|tensor)\(|,\s*(?:dtype|shape|device)=.*", re.DOTALL)
_ONLY_DECIMAL_COMMA = re.compile(r"[-+−]?(?:(?:0|\d{4,}),\d+|[\d.\s]+,(?:\d{1,2}|\d{4,}))(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[.\s]\d{3})+,\d+|[-+]?\d{1,3}(?:\s\d{3})+")
_MISSING = {"", "nan", "na", "n/a", "null", "none", "#n/a", "<na>"}
_BOOLEANS = {"true": True, "false": False}

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DATES = [
    re.compile(pattern + r"(?:[T,\s]+(?P<hour>\d\d?)(?P<rest>:\d\d.*))?")
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d?)[-\s](?P<month>[A-Za-z]{3,9})[-\s](?P<year>\d{4})",
        r"(?P<month>[A-Za-z]{3,9})\s(?P<day>\d\d?),?\s(?P<year>\d{4})",
    )
]


def kind(cell: str) -> Holds:
    """What a stripped cell looks like; "other" when it has no value."""
    if _NUMERAL.fullmatch(cell):
        return "numbers"
    if cell.lower() in _MISSING:
        return "other"
    return "lists" if _LIST.match(cell) or _BARE_LIST.match(cell) else "text"


def column_kind(cells: Sequence[str]) -> Holds:
    """What most cells look like. Leading zeros mark a code, such as a postcode, which is text."""
    kinds: list[Holds] = [found for cell in cells if (found := kind(cell)) != "other"]
    if not kinds:
        return "other"
    choices: tuple[Holds, ...] = ("numbers", "lists", "text")
    most = max(choices, key=kinds.count)
    return "text" if most == "numbers" and any(map(_CODE.fullmatch, cells)) else most


def has_decimal_commas(cells: Sequence[str]) -> bool:
    """Whether more numbers need a decimal comma than need a point. 1,234 and 1.234 prove neither."""
    commas = sum("," in cell and bool(_ONLY_DECIMAL_COMMA.fullmatch(cell)) for cell in cells)
    swapped = (cell.translate({ord("."): ",", ord(","): "."}) for cell in cells if "." in cell)
    return commas > 0 and commas > sum(bool(_ONLY_DECIMAL_COMMA.fullmatch(cell)) for cell in swapped)


def are_day_serials(cells: Sequence[str]) -> bool:
    """Whether these times look like a spreadsheet's count of days since 1900, from 1995 to 2064."""
    return all(re.fullmatch(r"(3[5-9]|[45]\d)\d{3}([.,]\d+)?", cell) for cell in cells if cell) and any(cells)


def number(cell: str, decimal_comma: bool) -> float:
    """Raises ValueError with the cause."""
    text = cell.strip().replace("−", "-")
    if decimal_comma:
        text = re.sub(r"[.\s]", "", text) if _GROUPED.fullmatch(text) else text
        if "." in text:
            raise ValueError(f"{cell[:40]!r} has a point, but this file has decimal commas")
        text = text.replace(",", ".")
    try:
        return float(_BOOLEANS.get(text.lower(), text))
    except ValueError:
        hint = "; write it with a decimal point and no thousands separator" if "," in text else ""
        raise ValueError(f"{cell[:40]!r} is not a number{hint}" if text else "the cell is empty") from None


def numbers(cell: str) -> Array:
    """A list as JSON, Python, NumPy, Polars or PostgreSQL print it. Raises ValueError with the cause."""
    if "..." in cell or "…" in cell:
        raise ValueError("the list was shortened with an ellipsis when it was printed; save it with .tolist()")
    if cell.count("[") > 1:
        raise ValueError("the list is nested")
    if cell.count("[") != cell.count("]"):
        raise ValueError("the list is cut short; in a CSV file it needs quotes around it")
    text = _WRAPPING.sub("", cell) if "(" in cell else cell
    text = text.translate({ord(bracket): None for bracket in "[](){}"}).strip().removesuffix(",")
    tokens = text.split(";" if ";" in text else "," if "," in text else None, limits.DENSE_VALUES)
    if len(tokens) > limits.DENSE_VALUES:
        raise ValueError(f"the list has more values than the limit of {limits.DENSE_VALUES:,}")
    try:
        return np.array(tokens, np.float64)
    except ValueError:
        return np.array([number(token, decimal_comma=False) for token in tokens])


def value(cell: str, decimal_comma: bool) -> Any:
    """A stripped cell of a column that is not text, as a JSON value."""
    if match := _JSON_NUMBER.fullmatch(cell.replace(",", ".") if decimal_comma else cell):
        return float(match[0]) if match.lastindex else int(cell)
    return None if cell.lower() in _MISSING else text_value(cell)


def text_value(cell: str) -> Any:
    """A stripped cell of a text column: itself, unless it spells a boolean, a list or an object."""
    if not cell or cell[0] not in "[{":
        return _BOOLEANS.get(cell.lower(), cell) if len(cell) in (4, 5) else cell or None
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.decode(cell)
    # Python's spelling, as pandas saves it. NumPy's has no commas, and Python would join its strings into one.
    if len(cell) <= limits.KEPT_TEXT_BYTES:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                literal = ast.literal_eval(re.sub(r"'\s+'", "', '", cell) if "', " not in cell else cell)
            return msgspec.json.decode(msgspec.json.encode(literal, order="deterministic"))
    return cell


def time(cell: str, decimal_comma: bool) -> Any:
    """A number, or a date that can mean only one day, as ISO 8601. Any other is left for the dataflow to reject."""
    for pattern in _DATES:
        if match := pattern.fullmatch(cell):
            month = match["month"].lower()
            with contextlib.suppress(ValueError):
                number = next((at for at, name in enumerate(_MONTHS, 1) if name.startswith(month)), month)
                day = date(int(match["year"]), int(number), int(match["day"])).isoformat()
                return f"{day}T{match['hour']:0>2}{match['rest'].replace(' UTC', 'Z')}" if match["hour"] else day
    return value(cell, decimal_comma)
