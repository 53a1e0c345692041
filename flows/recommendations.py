"""More like this: load a catalogue, then answer lookups while its stock changes.

python -m bytewax.run flows.recommendations
"""

from typing import Any

import bytewax.operators as op
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSource

import nearflow


def film(title: str, director: str, vector: list[float], in_stock: bool = True) -> dict[str, Any]:
    """The vector says how much it is a comedy, a thriller and science fiction. Yours would be an embedding."""
    return {"op": "upsert", "id": title, "vector": vector, "director": director, "in_stock": in_stock}


def more_like(title: str, seen: list[str]) -> dict[str, Any]:
    options = {"exclude": seen, "where": {"in_stock": True}, "group_by": "director", "include": ["director"]}
    return {"op": "query", "id": title, "like": [title], **options}


def describe(result: nearflow.Result) -> str:
    return f"like {result.id}: " + ", ".join(f"{each.id} {each.attrs}" for each in result.neighbors)


catalogue = [
    film("Metropolis", "Lang", [0.0, 0.4, 0.9]),
    film("Woman in the Moon", "Lang", [0.1, 0.3, 0.9]),
    film("Spies", "Lang", [0.1, 0.9, 0.2]),
    film("Aelita", "Protazanov", [0.3, 0.2, 0.9]),
    film("The Lodger", "Hitchcock", [0.1, 1.0, 0.0]),
    film("The General", "Keaton", [1.0, 0.3, 0.0]),
]
events = [
    more_like("Metropolis", seen=[]),
    film("Aelita", "Protazanov", [0.3, 0.2, 0.9], in_stock=False),  # The very next lookup sees this.
    more_like("Metropolis", seen=["Woman in the Moon"]),
]

flow = Dataflow("recommendations")
stream = op.input("events", flow, TestingSource(events))
out = nearflow.operators.knn("similar", stream, k=2, metric="cosine", reference=catalogue)
op.output("print", op.map("describe", out.results, describe), StdOutSink())
op.inspect("rejected", out.rejected)
