"""Replay a file through two settings side by side, and print the events whose nearest neighbour differs.

python -m bytewax.run flows.replay
python -m bytewax.run "flows.replay:compare('events.jsonl')"
"""

from importlib.resources import files

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow

import nearflow


def nearest(result: nearflow.Result) -> tuple[str, tuple[str, str | None]]:
    return str(result.seq), (result.id, result.neighbors[0].id if result.neighbors else None)


def change(pair: tuple[str, tuple[tuple[str, str | None], ...]]) -> str | None:
    _, ((event, before), (_, after)) = pair
    return None if before == after else f"{event}: {before} by euclidean, {after} by cosine"


def compare(path: str) -> Dataflow:
    flow = Dataflow("replay")
    lines = op.input("events", flow, FileSource(path))
    sides = [
        op.map(f"{metric}_nearest", nearflow.operators.knn(metric, lines, k=1, metric=metric).results, nearest)
        for metric in ("euclidean", "cosine")
    ]
    op.output("print", op.filter_map("changed", op.join("by_seq", *sides), change), StdOutSink())
    return flow


flow = compare(str(files("nearflow") / "data" / "digits.jsonl"))
