"""One attribute of every row, laid out so that a test costs a vector operation."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from nearflow.index.filtering.filters import ORDERINGS, Among, Exists, Ordered, identities, is_number
from nearflow.index.machine.memory import lengthened
from nearflow.vectors import Array

MISSING = -1
_EXACT = 2**53  # Integers up to this are floats too.
_FEW = 4
_UNSORTED = 256  # New values that a comparison with text judges one by one, before they are sorted in.


def _plain(value: Any) -> bool:
    return is_number(value) and abs(value) <= _EXACT


class Column:
    """Each distinct value has a code. Tests are worked out once a code, except on plain numbers."""

    def __init__(self) -> None:
        self.codes = np.zeros(0, np.int64)
        self._numbers = np.zeros(0)  # NaN where the value is no plain number.
        self._number_of = array("d", [np.nan])  # Likewise, by code + 1.
        self._code_of: dict[Hashable, int] = {None: MISSING}
        self._elements: list[list[Any]] = []  # By code: a list's elements, or the value alone.
        self._lists_with: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._others: list[int] = []  # Codes of the values that may hold a number but are not a plain one.
        # The text in the first `_sorted` values, in order, and the code of each.
        self._texts: list[str] = []
        self._text_codes, self._sorted = np.zeros(0, np.int64), 0

    @property
    def distinct(self) -> int:
        return len(self._elements)

    def put(self, rows: Array, values: list[Any], size: int) -> None:
        self.codes, self._numbers = lengthened(self.codes, size, MISSING), lengthened(self._numbers, size, np.nan)
        keys = identities(values)
        for key, value in dict(zip(keys, values, strict=True)).items():
            if key not in self._code_of:
                self._enter(key, value)
        self.codes[rows] = codes = np.fromiter(map(self._code_of.__getitem__, keys), np.int64, len(keys))
        self._numbers[rows] = np.frombuffer(self._number_of)[codes + 1]

    def _enter(self, key: Hashable, value: Any) -> None:
        code = self._code_of[key] = len(self._elements)
        self._elements.append(value if isinstance(value, list) else [value])
        self._number_of.append(value if (plain := _plain(value)) else np.nan)
        if isinstance(value, list):
            for element in set(identities(value)):
                self._lists_with[element].append(code)
        if not plain and (isinstance(value, list) or is_number(value)):
            self._others.append(code)

    def passing(self, test: Among | Ordered | Exists, rows: Array | slice) -> Array:
        codes = self.codes[rows]
        if isinstance(test, Exists):
            present: Array = codes != MISSING
            return present
        if isinstance(test, Among):
            equal = [self._code_of[value] for value in test.values if value in self._code_of]
            return self._among(codes, equal + [c for value in test.values for c in self._lists_with.get(value, ())])
        if isinstance(test.bound, str) and len(codes) > _UNSORTED:
            return self._ordered_text(test, test.bound, codes)
        if not _plain(test.bound):
            return self._ordered(test, codes, range(self.distinct))
        passed: Array = ORDERINGS[test.ordering](self._numbers[rows], float(test.bound))
        return passed | self._ordered(test, codes, self._others) if self._others else passed

    def _ordered_text(self, test: Ordered, bound: str, codes: Array) -> Array:
        if self.distinct > self._sorted + _UNSORTED + self._sorted // 64:
            pairs = sorted(
                (each, code) for code, some in enumerate(self._elements) for each in some if type(each) is str
            )
            self._texts, self._text_codes = [text for text, _ in pairs], np.array([code for _, code in pairs], np.int64)
            self._sorted = self.distinct
        split = (bisect_right if test.ordering in ("$gt", "$lte") else bisect_left)(self._texts, bound)
        passing = self._text_codes[split:] if test.ordering in ("$gt", "$gte") else self._text_codes[:split]
        passed: Array = self._among(codes, passing) | self._ordered(test, codes, range(self._sorted, self.distinct))
        return passed

    def _ordered(self, test: Ordered, codes: Array, candidates: range | list[int]) -> Array:
        compare, bound, elements = ORDERINGS[test.ordering], test.bound, self._elements
        kinds = (str,) if isinstance(bound, str) else (int, float)
        judged: Iterable[int] = set(codes.tolist()) - {MISSING} if len(codes) < len(candidates) else candidates
        return self._among(
            codes, [code for code in judged for each in elements[code] if type(each) in kinds and compare(each, bound)]
        )

    def _among(self, codes: Array, wanted: list[int] | Array) -> Array:
        if len(wanted) <= _FEW:
            passed: Array = codes == wanted[0] if len(wanted) else np.zeros(len(codes), bool)
            for code in wanted[1:]:
                passed |= codes == code
            return passed
        table = np.zeros(self.distinct + 1, bool)  # MISSING reads the last entry.
        table[wanted] = True
        return table.take(codes)
