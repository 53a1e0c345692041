"""The job's input files, and the check of its answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nearflow.outputs import Neighbor, Output, Result, encode
from scripts.benchmarks.harness import exact

K = 10
_CHECKED = 48

Event = dict[str, Any]


def row_of(name: str) -> int:
    """The row behind an id: its number, or the `#seq` that a row of a .npy file gets."""
    return int(name.removeprefix("#"))


def write_lines(path: Path, events: Iterable[Event]) -> Path:
    with open(path, "wb") as file:
        file.writelines(encode(event) + b"\n" for event in events)
    return path


def check_neighbors(query: np.ndarray, vectors: np.ndarray, visible: slice, neighbors: Sequence[Neighbor]) -> None:
    """Raise unless these are the query's K nearest among the visible rows."""
    truth = np.full((1, len(vectors)), np.inf)
    truth[:, visible] = exact.brute_force(query[None], vectors[visible])
    rows, distances = [row_of(each.id) for each in neighbors], [each.distance for each in neighbors]
    exact.check_nearest(f"rows {visible.start} to {visible.stop}", truth, [rows], [distances], K)


@dataclass(frozen=True)
class Job:
    """The first rows are loaded as the reference, which fills the window; each later one is an `observe`."""

    vectors: np.ndarray
    window: int  # Over all keys.
    loaded: int

    def as_npy(self, folder: Path) -> tuple[object, ...]:
        """Write the files, and give the command's arguments for them."""
        np.save(folder / "reference.npy", self.vectors[: self.loaded])
        np.save(folder / "events.npy", self.vectors[self.loaded :])
        return folder / "events.npy", "--reference", folder / "reference.npy", "-k", K

    def as_lines(
        self,
        folder: Path,
        fields: Callable[[int], Event] = lambda row: {},
        *,
        order: Iterable[int] | None = None,
        watches: Iterable[Event] = (),
    ) -> tuple[object, ...]:
        """The same as JSON Lines, with more `fields` for each row, and the events' rows in this `order`."""

        def events(rows: Iterable[int]) -> Iterator[Event]:
            return ({"id": row, "vector": self.vectors[row].tolist(), **fields(row)} for row in rows)

        reference = write_lines(folder / "reference.jsonl", chain(events(range(self.loaded)), watches))
        stream = write_lines(folder / "events.jsonl", events(order or range(self.loaded, len(self.vectors))))
        return stream, "--reference", reference, "-k", K

    def check(self, outputs: Sequence[Output], keys: int = 1) -> None:
        """Raise unless each event has its result, in order, and a sample of them is exact. Keys take turns."""
        results = [output for output in outputs if isinstance(output, Result)]
        if [row_of(result.id) for result in results] != list(range(self.loaded, len(self.vectors))):
            raise AssertionError("the results are not one for each event, in order")
        for event in np.linspace(0, len(results) - 1, _CHECKED, dtype=int):
            row = self.loaded + event
            visible = slice(max(row - self.window, row % keys), row, keys)
            check_neighbors(self.vectors[row], self.vectors, visible, results[event].neighbors)
