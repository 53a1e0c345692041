"""The attributes of an index's rows, and which rows pass a filter."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from nearflow.index.filtering.column import MISSING, Column
from nearflow.index.filtering.filters import All, AnyOf, Filter, Not
from nearflow.index.machine.memory import lengthened
from nearflow.vectors import Array

_COLUMNS = 32  # Always kept; more are while they fit in the bytes below.
_COLUMN_BYTES = 256 * 2**20
_MASKS = 256
_MASK_BYTES = 64 * 2**20
T = TypeVar("T")
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def decoded(attrs: bytes | None) -> dict[str, Any]:
    return {name: value for name, value in msgspec.json.decode(attrs).items() if value is not None} if attrs else {}


def _values(texts: Array, name: str) -> list[Any]:
    spelled = msgspec.json.encode(name)  # As in the texts, which the same encoder made.
    raws = [_split(text).get(name, b"null") if text and spelled in text else b"null" for text in texts.tolist()]
    return list(map(msgspec.json.decode, raws))


@dataclass(slots=True)
class _Derived(Generic[T]):
    value: T
    seen: int = -1  # How many writes it reflects.


class Attributes:
    """Attributes are held as JSON text. Columns and masks are made on first use, and catch up on each later one."""

    def __init__(self) -> None:
        self.texts = np.empty(0, object)
        self._size = 0
        self._writes = 0
        self._log: list[int] = []  # The rows of the latest writes.
        self._columns: OrderedDict[str, _Derived[Column]] = OrderedDict()
        self._masks: OrderedDict[Filter, _Derived[Array]] = OrderedDict()

    def put(self, rows: Array, texts: list[bytes | None], size: int) -> None:
        """Set rows' attributes. Every row number is now below `size`."""
        self.texts, self._size = lengthened(self.texts, size, None), size
        self.texts[rows] = texts
        self._writes += len(rows)
        if self._columns or self._masks:
            self._log += rows.tolist()
            if len(self._log) > 2 * size:
                del self._log[:-size]

    def renumber(self, old: Array) -> None:
        self.texts, self._size = self.texts[old], len(old)
        self._log.clear()
        self._columns.clear()
        self._masks.clear()

    def groups(self, name: str) -> Array:
        """For each row a number that is equal for equal values, or -1 where it has none."""
        return self._column(name).codes

    def most_groups(self, name: str) -> int:
        """No fewer than there are."""
        column = self._column(name)
        return column.distinct + int(np.count_nonzero(column.codes[: self._size] == MISSING))

    def mask(self, where: Filter) -> Array:
        """For each row, whether it passes."""
        mask = self._masks.setdefault(where, _Derived(np.zeros(0, bool)))
        self._masks.move_to_end(where)
        rows = self._written_since(mask.seen)
        if rows is None:
            mask.value = self.passing(where, slice(self._size))
        elif len(rows):
            mask.value = lengthened(mask.value, self._size, False)
            mask.value[rows] = self.passing(where, rows)
        mask.seen = self._writes
        while len(self._masks) > min(_MASKS, 1 + _MASK_BYTES // (self._size + 1)):
            self._masks.popitem(last=False)
        return mask.value

    def passing(self, where: Filter, rows: Array | slice) -> Array:
        if isinstance(where, Not):
            return ~self.passing(where.part, rows)
        if isinstance(where, All | AnyOf):
            passed = np.full(self._size if isinstance(rows, slice) else len(rows), isinstance(where, All))
            combine = np.logical_and if isinstance(where, All) else np.logical_or
            for part in where.parts:
                combine(passed, self.passing(part, rows), out=passed)
            return passed
        if isinstance(rows, slice) or where.name in self._columns:
            return self._column(where.name).passing(where, rows)
        few = Column()  # Watches judge only new rows, which is no reason to read all the others.
        few.put(np.arange(len(rows)), _values(self.texts[rows], where.name), len(rows))
        return few.passing(where, slice(len(rows)))

    def _written_since(self, seen: int) -> Array | None:
        """None where the log does not reach back that far."""
        behind = self._writes - seen
        if seen < 0 or behind > len(self._log):
            return None
        return np.array(self._log[len(self._log) - behind :], np.int64)

    def _column(self, name: str) -> Column:
        column = self._columns.get(name) or self._columns.setdefault(name, _Derived(Column()))
        self._columns.move_to_end(name)
        if column.seen != self._writes:
            rows = self._written_since(column.seen)
            # Starting again also forgets the values that only dead rows had.
            if rows is None or column.value.distinct > 2 * self._size:
                column.value, rows = Column(), np.arange(self._size)
            column.value.put(rows, _values(self.texts[rows], name), self._size)
            column.seen = self._writes
        while len(self._columns) > _COLUMNS + _COLUMN_BYTES // (16 * self._size + 2**16):
            self._columns.popitem(last=False)
        return column.value
