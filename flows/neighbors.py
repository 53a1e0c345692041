"""The nearest earlier pictures of each handwritten digit, in a Bytewax flow of your own.

python -m bytewax.run flows.neighbors -w 2
"""

from importlib.resources import files

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow

import nearflow


def describe(result: nearflow.Result) -> str:
    return f"{result.id}: " + ", ".join(f"{each.id} at {each.distance:.1f}" for each in result.neighbors)


flow = Dataflow("neighbors")
lines = op.input("digits", flow, FileSource(str(files("nearflow") / "data" / "digits.jsonl")))
out = nearflow.operators.knn("similar", lines, k=3, window=1000)
op.output("print", op.map("describe", out.results, describe), StdOutSink())
op.inspect("rejected", out.rejected)
