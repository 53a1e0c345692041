"""Check and pack vectors, a chunk's worth at a time."""

import re
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import msgspec
import numpy as np
import simdjson

from nearflow import limits
from nearflow.errors import BadEvent
from nearflow.metrics import Metric
from nearflow.stream.cohorts import attempt
from nearflow.stream.events import Event
from nearflow.stream.packing import Packing, features_of
from nearflow.stream.values import name_of, quoted
from nearflow.vectors import Array, Sparse, Vectors, offsets_of

_PARSED_TOGETHER = 2**16  # Bytes of JSON: enough to spread a call's cost, and few enough to stay in cache.
_LONGEST_PARSED = 2**21  # simdjson takes a dozen times the text, which may yet prove to be past the limit.
_HEX = re.compile(r"[0-9a-fA-F]+")


def faults(vectors: Vectors, packing: Packing, metric: Metric) -> dict[int, str]:
    """The rows of already rounded vectors that a collection refuses, each with its cause."""
    finite = np.isfinite(vectors.values if isinstance(vectors, Sparse) else vectors)
    if finite.all():
        return metric.faults(vectors, packing.kind)
    if isinstance(vectors, Sparse):
        bad = np.unique(np.searchsorted(vectors.offsets, np.flatnonzero(~finite), "right") - 1)
    else:
        bad = np.flatnonzero(~finite.all(axis=1))
    good = np.setdiff1d(np.arange(len(vectors)), bad)
    found = {int(good[row]): cause for row, cause in metric.faults(vectors[good], packing.kind).items()}
    return found | dict.fromkeys(bad.tolist(), f"vector holds NaN, infinity or a value too large for {packing.dtype}")


def rounded(values: Array, dtype: str) -> Array:
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _check_size(size: int) -> None:
    if size > limits.DENSE_VALUES:
        raise BadEvent(f"vector has {size:,} values; the limit is {limits.DENSE_VALUES:,}")
    if not size:
        raise BadEvent("vector is empty")


def _numbers(values: list[Any]) -> Array:
    try:
        return np.frombuffer(array("d", values))
    except (TypeError, ValueError):
        odd = next((value for value in values if not isinstance(value, Real)), values)
        raise BadEvent(f"vector holds {'null' if odd is None else quoted(odd)}, which is not a number") from None
    except OverflowError:
        raise BadEvent("vector holds a value too large for float64") from None


class VectorReader:
    """Collects events' vectors; `finish` then rounds, checks and packs them together."""

    def __init__(self, packing: Packing, metric: Metric) -> None:
        self._packing, self._metric = packing, metric
        self._parser = simdjson.Parser()
        self._by_size: defaultdict[int, tuple[list[Event], list[Array]]] = defaultdict(lambda: ([], []))
        self._sparse: list[tuple[Event, list[str], Array]] = []

    def add(self, events: Sequence[Event], given: Sequence[Any]) -> None:
        """Each is a JSON value, its text as `msgspec.Raw`, or an array."""
        step = len(given)
        if together := self._packing.kind == "dense" and {*map(type, given)} == {msgspec.Raw}:
            step = 1 + _PARSED_TOGETHER * len(given) // sum(map(len, given))
        for start in range(0, len(given), step):
            some, values = events[start : start + step], given[start : start + step]
            if together and (parsed := self._lists(values)) is not None:
                self._hold(some, *parsed)
                continue
            for event, value in zip(some, values, strict=True):
                attempt(event, partial(self._add_one, event), value)

    def _add_one(self, event: Event, given: Any) -> None:
        if type(given) is msgspec.Raw:
            if self._packing.kind == "dense" and (parsed := self._lists([given])) is not None:
                return self._hold([event], *parsed)
            if self._packing.kind == "dense" and len(given) > 2 * limits.DENSE_VALUES:
                _check_size(bytes(given).count(b",") + 1)
            given = msgspec.json.decode(given)
        if self._packing.kind == "sparse":
            return self._sparse.append((event, *self._entries(given)))
        if self._packing.kind == "bits":
            return self._hold([event], *self._bits(given))
        values = self._dense(given)
        return self._hold([event], values, len(values))

    def _lists(self, texts: Sequence[msgspec.Raw]) -> tuple[Array, int] | None:
        """All the values and the size, if these are flat lists of plain numbers, of one valid size."""
        document = b"[%b]" % b",".join(texts)
        if len(document) > _LONGEST_PARSED:
            return None
        if np.count_nonzero(np.frombuffer(document, np.uint8) == ord("[")) != len(texts) + 1:
            return None  # simdjson would flatten nested lists.
        try:
            lists: Any = self._parser.parse(document)
            (size,) = set(map(len, lists))
            values = np.frombuffer(lists.as_buffer(of_type="d"))
        except (TypeError, ValueError, RuntimeError):
            return None
        return (rounded(values, self._packing.dtype), size) if 0 < size <= limits.DENSE_VALUES else None

    def add_matrix(self, events: list[Event], matrix: Array) -> None:
        if self._packing.kind == "sparse":
            raise BadEvent("this collection takes sparse vectors, not the rows of a matrix")
        if self._packing.kind == "bits" and matrix.dtype != np.uint8:
            raise BadEvent(f"bit vectors must be numpy.packbits rows (uint8), not {matrix.dtype}")
        self._hold(events, matrix.ravel(), matrix.shape[1] * (8 if self._packing.kind == "bits" else 1))

    def _hold(self, events: Sequence[Event], values: Array, size: int) -> None:
        _check_size(size)
        held = self._by_size[size]
        held[0].extend(events)
        held[1].append(values)

    def _dense(self, given: Any) -> Array:
        if isinstance(given, np.ndarray):
            if given.ndim == 1 and given.dtype.kind in "biuf":
                return given
            given = given.tolist()
        if isinstance(given, str) and self._metric.name == "hamming":
            return np.frombuffer(given.encode("utf-32-le"), "<u4")
        if not isinstance(given, list):
            hint: dict[type, str] = {
                dict: "; for names with values use --vectors sparse",
                str: "; for hex use --vectors bits",
            }
            raise BadEvent("vector must be a list of numbers" + hint.get(type(given), ""))
        return _numbers(given)

    def _bits(self, given: Any) -> tuple[Array, int]:
        if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.ndim == 1:
            return given, 8 * len(given)
        if not isinstance(given, str) or not _HEX.fullmatch(given):
            raise BadEvent("a bit vector must be a string of hex digits")
        return np.frombuffer(bytes.fromhex(given + "0" * (len(given) % 2)), np.uint8), 4 * len(given)

    def _entries(self, given: Any) -> tuple[list[str], Array]:
        given = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(given, Mapping | list):
            raise BadEvent("a sparse vector must be an object of names and numbers, or a list of names")
        if len(given) > limits.SPARSE_ENTRIES:
            raise BadEvent(f"vector has {len(given):,} entries; the limit is {limits.SPARSE_ENTRIES:,}")
        if isinstance(given, Mapping):
            return list(given), _numbers(list(given.values()))
        names = dict.fromkeys(name if type(name) is str else name_of("a sparse entry", name) for name in given)
        return list(names), np.ones(len(names))

    def finish(self) -> None:
        """Give each event its packed vector, or reject it."""
        for size, (events, pieces) in self._by_size.items():
            matrix = (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).reshape(len(events), -1)
            if self._packing.kind == "dense":
                matrix = rounded(matrix, self._packing.dtype)
            self._settle(events, matrix, self._packing.pack(matrix), size)
        if self._sparse:
            self._finish_sparse()
        self._by_size.clear()
        self._sparse.clear()

    def _finish_sparse(self) -> None:
        events, names, values = zip(*self._sparse, strict=True)
        every = list(chain.from_iterable(names))
        features, flat = features_of(every), rounded(np.concatenate(values), self._packing.dtype)
        rows = np.repeat(np.arange(len(events)), list(map(len, names)))
        order = np.lexsort((features, rows))
        order = order[flat[order] != 0]
        sparse = Sparse(offsets_of(np.bincount(rows[order], minlength=len(events))), features[order], flat[order])
        self._settle(list(events), sparse, self._packing.pack_sparse(sparse, [every[i] for i in order.tolist()]), 0)

    def _settle(self, events: list[Event], vectors: Vectors, packed: list[bytes], size: int) -> None:
        for event, vector in zip(events, packed, strict=True):
            event.vector, event.size = vector, size
        for row, cause in faults(vectors, self._packing, self._metric).items():
            events[row].reject(cause)
