"""Check the value of one field. Each function returns it as an event holds it, or raises `BadEvent`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from nearflow import limits
from nearflow.errors import BadEvent
from nearflow.index.filtering import filters
from nearflow.options import OPS, duration, microseconds

_encode = msgspec.json.Encoder().encode
_NESTING = {dict, list}


def quoted(value: Any) -> str:
    text = repr(value[:80] if isinstance(value, str | list) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def name_of(field: str, value: Any) -> str:
    """An id or a key, as text."""
    if type(value) is int and value.bit_length() < 4 * limits.NAME_BYTES:
        value = str(value)
    if not isinstance(value, str):
        raise BadEvent(f"{field} must be text or an integer, not {quoted(value)}")
    if len(value if value.isascii() else value.encode()) > limits.NAME_BYTES:
        raise BadEvent(f"{field} is longer than the limit of {limits.NAME_BYTES} bytes")
    return value


def _check_depth(what: str, value: Any, depth: int = 0) -> None:
    if type(value) in _NESTING:
        if depth == limits.DEPTH:
            raise BadEvent(f"{what} is nested deeper than the limit of {limits.DEPTH}")
        for each in value.values() if isinstance(value, dict) else value:
            if type(each) in _NESTING:
                _check_depth(what, each, depth + 1)


def _number(field: str, value: Any) -> float:
    if not filters.is_number(value) or not abs(value) < 1e308:
        raise BadEvent(f"{field} must be a finite number, not {quoted(value)}")
    return float(value)


def _share(field: str, value: Any) -> float:
    if not 0 <= _number(field, value) <= 1:
        raise BadEvent(f"{field} must be from 0 to 1, not {value}")
    return float(value)


def span(field: str, value: Any) -> int:
    try:
        return microseconds(duration(value))
    except ValueError as wanted:
        raise BadEvent(f"{field} must be {wanted}, not {quoted(value)}") from None


def _listed(field: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise BadEvent(f"{field} must be a list, not {quoted(value)}")
    if len(value) > limits.LISTED_IDS:
        raise BadEvent(f"{field} has {len(value):,} entries; the limit is {limits.LISTED_IDS:,}")
    return value


def _ids(field: str, value: Any) -> list[str]:
    return list(map(partial(name_of, f"an id in {field}"), _listed(field, value)))


def _attribute(field: str, value: Any) -> str:
    if not isinstance(value, str):
        raise BadEvent(f"{field} must name an attribute, not {quoted(value)}")
    value.encode()  # Python's text may hold a lone surrogate, which nothing later can encode.
    return value


def _attributes(field: str, value: Any) -> list[str]:
    return [_attribute(f"each entry of {field}", each) for each in _listed(field, value)]


def _filter(_: str, value: Any) -> Any:
    _check_depth("the filter", value)
    if len(filters.names(filters.parse(value))) > limits.FILTERED_NAMES:
        raise BadEvent(f"the filter names more attributes than the limit of {limits.FILTERED_NAMES}")
    return value


SEARCH_READERS: dict[str, Callable[[str, Any], Any]] = {
    "radius": _number,
    "diversity": _share,
    "cooldown": span,
    "where": _filter,
    "include": _attributes,
    **dict.fromkeys(["exclude", "like", "unlike"], _ids),
    **dict.fromkeys(["group_by", "vote", "average"], _attribute),
}


def id_of(value: Any) -> str:
    if value == "":
        raise BadEvent("id is empty; leave it out to have one made")
    return name_of("id", value)


def op_of(value: Any) -> str:
    if not isinstance(value, str) or value not in OPS:
        raise BadEvent(f"unknown op {quoted(value)}; use one of {', '.join(OPS)}")
    return value


def own_attrs(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadEvent(f"attrs must be an object, not {quoted(value)}")
    return {name: each for name, each in value.items() if each is not None}


def attrs_text(attrs: dict[str, Any]) -> bytes | None:
    text = _encode(attrs)
    if len(text) > 2 * limits.DEPTH and text.count(b"[") + text.count(b"{") > limits.DEPTH:
        _check_depth("an attribute", attrs, -1)
    return text if attrs else None
