"""Which of a table's columns hold the vector, and what the others are."""

import difflib
import fnmatch
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from nearflow import limits
from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.stream.fields import TAKES

Holds: TypeAlias = Literal["numbers", "lists", "text", "other"]

OPTION_FIELDS = frozenset().union(*TAKES.values())

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1")
_INDEX = re.compile(r"index|level_\d+|row_nr|rownames?", re.IGNORECASE)
# Numbers that name or classify a row. As coordinates they would spoil every distance.
_LABEL = re.compile(r"(?i:labels?|target|class|idx|timestamp|.*[_ .-]id)|.*[a-z](Id|ID)")
_EMBEDDING = re.compile(r"emb|vec|feature|fingerprint", re.IGNORECASE)
_DIGITS = re.compile(r"(\d{1,9})")

_log = logging.getLogger("nearflow")


class Column(NamedTuple):
    name: str
    holds: Holds
    is_index: bool = False  # The file says that it is a saved index.


@dataclass(frozen=True, slots=True)
class Layout:
    """Columns by their position. There is a `vector`, or `coordinates`, or, for ops that need none, neither."""

    vector: int | None
    coordinates: list[int]
    fields: dict[int, str]  # Under the names that the options use.
    guessed: list[str]  # The coordinates' names, unless `--vector-field` chose them.


def layout_of(columns: Sequence[Column], options: Options, file: str) -> Layout:
    names = [column.name for column in columns]
    if twice := [name for name, count in Counter(names).items() if count > 1 and not _UNNAMED.fullmatch(name)]:
        raise NearflowError(f"{file} has more than one column named {twice[0]!r}")
    fields = _roles(columns, options, file)
    others = [at for at, name in enumerate(names) if at not in fields and not _UNNAMED.fullmatch(name)]
    free = [at for at in others if not (columns[at].is_index or _INDEX.fullmatch(names[at]))]
    if "op" in fields.values():
        free = [at for at in free if names[at].lower() not in OPTION_FIELDS]
    named = _named(names, free, options, file)
    chosen = named or _guessed(columns, free, options, file)
    if not chosen and options.op not in ("delete", "unwatch", "tick") and not {"op", "like"} & {*map(str.lower, names)}:
        raise NearflowError(
            f"{file} has no column of numbers or lists; name the vector with --vector-field{_had(names)}"
        )
    whole = len(chosen) == 1 and (columns[chosen[0]].holds != "numbers" or takes_text(options))
    if options.vectors == "bits" and len(chosen) > 1:
        raise UsageError(f"{file}: a bit vector is one column of hex digits; name it with --vector-field")
    if len(chosen) > limits.DENSE_VALUES:
        raise NearflowError(f"{file} has {len(chosen):,} coordinates; the limit is {limits.DENSE_VALUES:,}")
    spellings = {name.lower(): name for name in (*OPTION_FIELDS, *(options.attrs or ()))}
    for at in sorted({*others} - {*chosen} - fields.keys()):
        spelling = spellings.get(names[at].lower(), names[at])
        fields[at] = names[at] if spelling in names else spelling
    # The order of a file's columns must not show in the outputs.
    fields = dict(sorted(fields.items(), key=lambda field: field[1]))
    guessed = [] if named or whole else [names[at].casefold() for at in chosen]
    return Layout(chosen[0] if whole else None, [] if whole else chosen, fields, guessed)


def takes_text(options: Options) -> bool:
    """Whether a vector can be a string, even one of digits only."""
    return options.vectors == "bits" or getattr(options.metric, "name", options.metric) == "hamming"


def _find(names: Sequence[str], name: str) -> int | None:
    if name in names:
        return names.index(name)
    return next((at for at, each in enumerate(names) if each.casefold() == name.casefold()), None)


def _roles(columns: Sequence[Column], options: Options, file: str) -> dict[int, str]:
    names, roles = [column.name for column in columns], {}
    for standard, own in {**options.field_names, "op": "op"}.items():
        if standard == "vector":
            continue
        if (at := _find(names, own)) is not None or (at := _find(names, standard)) is not None:
            roles[at] = own
        elif own != standard:
            _log.warning("warning: %s has no column %r%s", file, own, _had(names))
    if options.id_field not in roles.values():
        # An index of names identifies its rows. One of numbers only counts them, and would collide between files.
        for at, column in enumerate(columns):
            if (column.is_index or _UNNAMED.fullmatch(column.name)) and column.holds == "text" and at not in roles:
                return roles | {at: options.id_field}
    return roles


def _named(names: Sequence[str], free: list[int], options: Options, file: str) -> list[int]:
    """The columns that `--vector-field` chooses."""
    if (at := _find(names, options.vector_field)) is not None:
        return [at]
    items = [item.strip() for item in options.vector_field.split(",")]
    found = [_matching(names, free, item) for item in items]
    if all(found):
        return list(dict.fromkeys(at for each in found for at in each))
    if (at := _find(names, "vector")) is not None:
        return [at]
    if options.vector_field == "vector":
        return []
    missing = items[found.index([])]
    close = difflib.get_close_matches(missing, names, 1)
    raise UsageError(f"{file} has no column {missing!r}" + (f"; did you mean {close[0]!r}?" if close else _had(names)))


def _matching(names: Sequence[str], free: list[int], item: str) -> list[int]:
    """A name, a range `first:last` of names or of positions from 1, or a pattern."""
    if (at := _find(names, item)) is not None:
        return [at]
    first, colon, last = item.partition(":")
    if colon:
        start = _bound(names, first) if first else 0
        stop = _bound(names, last) if last else len(names) - 1
        if start is None or stop is None:
            return []
        return [at for at in free if start <= at <= stop] or [at for at in reversed(free) if stop <= at <= start]
    return _by_number(names, [at for at in free if fnmatch.fnmatchcase(names[at].casefold(), item.casefold())])


def _bound(names: Sequence[str], text: str) -> int | None:
    at = _find(names, text.strip())
    return int(text) - 1 if at is None and _DIGITS.fullmatch(text) and 1 <= int(text) <= len(names) else at


def _family(name: str) -> str:
    return _DIGITS.sub("#", name.casefold())


def _by_number(names: Sequence[str], chosen: list[int]) -> list[int]:
    """Numbered columns go by their numbers, x2 before x10, whatever their order in the file."""
    if len({_family(names[at]) for at in chosen}) > 1:
        return chosen
    return sorted(chosen, key=lambda at: [int(number) for number in _DIGITS.findall(names[at])])


def _guessed(columns: Sequence[Column], free: list[int], options: Options, file: str) -> list[int]:
    names = [column.name for column in columns]
    lists = [at for at in free if columns[at].holds == "lists" and names[at].lower() not in OPTION_FIELDS]
    if options.vectors == "bits":
        lists = [at for at in free if _EMBEDDING.match(names[at])] or (free if len(free) == 1 else lists)
    if len(lists) > 1 and len(likely := [at for at in lists if _EMBEDDING.search(names[at])]) == 1:
        lists = likely
    if len(lists) > 1:
        raise UsageError(
            f"{file}: the vector could be {_listed([names[at] for at in lists])}; choose with --vector-field"
        )
    if lists or options.vectors == "bits":
        return lists
    numbers = [at for at in free if columns[at].holds == "numbers" and not _LABEL.fullmatch(names[at])]
    if not numbers:
        return []
    family, members = Counter(_family(names[at]) for at in numbers).most_common(1)[0]
    if members > max(1, len(numbers) - members) and not family == "#" == _family(names[0]):
        # A member with bad cells still belongs: its rows are rejected, not read with a coordinate less.
        numbers = [at for at in free if _family(names[at]) == family]
    chosen = _by_number(names, numbers)
    shown = _listed([names[at] for at in chosen])
    _log.warning("note: %s: the vector is %s; --vector-field chooses other columns", file, shown)
    return chosen


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:6], "...", f"{shown[-1]} ({len(shown):,} columns)"])


def _had(names: Sequence[str]) -> str:
    return f" (it has {_listed(names)})"
