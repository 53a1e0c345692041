"""`where` filters: their syntax, and the tree that they read as."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from nearflow import limits
from nearflow.errors import BadEvent

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_THEIR_OWN = {str, int, float, type(None)}
_OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $exists"


def identity(value: Any) -> Hashable:
    """A key that is equal for equal JSON values: 1 is 1.0, but not true or "1". Text and numbers are their own."""
    if isinstance(value, bool):
        return ("bool", value)
    if isinstance(value, list | tuple):
        return ("list", *map(identity, value))
    if isinstance(value, dict):
        return ("object", frozenset((name, identity(each)) for name, each in value.items()))
    key: Hashable = value
    return key


def identities(values: Sequence[Any]) -> Sequence[Hashable]:
    return values if {*map(type, values)} <= _THEIR_OWN else list(map(identity, values))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass(frozen=True, slots=True)
class Among:
    name: str
    values: frozenset[Hashable]  # Identities.


@dataclass(frozen=True, slots=True)
class Ordered:
    name: str
    ordering: str
    bound: str | float


@dataclass(frozen=True, slots=True)
class Exists:
    name: str


@dataclass(frozen=True, slots=True)
class Not:
    part: "Filter"


@dataclass(frozen=True, slots=True)
class All:
    parts: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Filter", ...]


Filter: TypeAlias = Among | Ordered | Exists | Not | All | AnyOf


def parse(where: Any) -> Filter:
    """Check a filter whose depth is already known to be within the limit."""
    if not isinstance(where, Mapping):
        raise BadEvent('a filter must be an object, such as {"genre": "drama"}')
    return _all([_clause(name, test) for name, test in where.items()])


def names(where: Filter) -> set[str]:
    """The attributes that a filter reads."""
    if isinstance(where, All | AnyOf):
        return set().union(*map(names, where.parts))
    return names(where.part) if isinstance(where, Not) else {where.name}


def _all(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else All(tuple(parts))


def _clause(name: str, test: Any) -> Filter:
    if name in ("$and", "$or"):
        if not isinstance(test, list):
            raise BadEvent(f"{name} takes a list of filters")
        return (All if name == "$and" else AnyOf)(tuple(map(parse, test)))
    if name == "$not":
        return Not(parse(test))
    if name.startswith("$"):
        raise BadEvent(f"unknown filter operator {name[:80]!r}; in place of an attribute use $and, $or or $not")
    tests = test if isinstance(test, Mapping) else {"$eq": test}
    return _all([_test(name, op, wanted) for op, wanted in tests.items()])


def _test(name: str, op: str, wanted: Any) -> Filter:
    if op in ("$ne", "$nin"):
        return Not(_test(name, "$eq" if op == "$ne" else "$in", wanted))
    if op == "$eq":
        return Among(name, frozenset([identity(_scalar(name, wanted))]))
    if op == "$in":
        if not isinstance(wanted, list) or len(wanted) > limits.LISTED_IDS:
            raise BadEvent(f"$in and $nin take a list of at most {limits.LISTED_IDS:,} values")
        for one_of_its_type in dict(zip(map(type, wanted), wanted, strict=True)).values():
            _scalar(name, one_of_its_type)
        return Among(name, frozenset(identities(wanted)))
    if op == "$exists":
        if not isinstance(wanted, bool):
            raise BadEvent("$exists takes true or false")
        return Exists(name) if wanted else Not(Exists(name))
    if op not in ORDERINGS:
        raise BadEvent(f"unknown filter operator {op[:80]!r} on {name[:80]!r}; use one of {_OPERATORS}")
    if isinstance(_scalar(name, wanted), bool):
        return Among(name, frozenset(identity(each) for each in (False, True) if ORDERINGS[op](each, wanted)))
    return Ordered(name, op, wanted)


def _scalar(name: str, value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise BadEvent(
            f"a filter compares {name[:80]!r} only with text, a number or a boolean; "
            "use $in for several values and $exists for a missing one"
        )
    return value
