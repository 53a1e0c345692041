"""The job as one would write it on Bytewax alone, an event at a time, with NumPy and no recovery."""

from dataclasses import dataclass
from pathlib import Path

import bytewax.operators as op
import msgspec
import numpy as np
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow


class Event(msgspec.Struct):
    id: int
    vector: list[float]


@dataclass
class Window:
    vectors: np.ndarray
    ids: list[str]
    writes: int = 0


def flow(events: str, output: str, size: int, k: int) -> Dataflow:
    def observe(window: Window | None, event: Event) -> tuple[Window, str]:
        vector = np.array(event.vector)
        window = window or Window(np.empty((size, len(vector))), [""] * size)
        differences = window.vectors[: window.writes] - vector
        distances = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        nearest = np.argsort(distances)[:k]
        pairs = zip(nearest.tolist(), distances[nearest].tolist(), strict=True)
        neighbors = [{"id": window.ids[slot], "distance": distance} for slot, distance in pairs]
        result = {"type": "result", "seq": window.writes, "id": str(event.id), "neighbors": neighbors}
        slot = window.writes % size
        window.vectors[slot], window.ids[slot] = vector, str(event.id)
        window.writes += 1
        return window, msgspec.json.encode(result).decode()

    dataflow = Dataflow("plain")
    decoded = op.map("decode", op.input("read", dataflow, FileSource(events)), msgspec.json.Decoder(Event).decode)
    results = op.stateful_map("observe", op.key_on("key", decoded, lambda _: "all"), observe)
    op.output("write", results, FileSink(Path(output)))
    return dataflow
