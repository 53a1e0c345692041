"""Three kinds of alert on a stream of handwritten digits: near copies, oddities, and "more like this one".

python -m bytewax.run flows.alerts
"""

import json
from importlib.resources import files

import bytewax.operators as op
from bytewax.connectors.stdio import StdOutSink
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSource

import nearflow

digits = [json.loads(line) for line in (files("nearflow") / "data" / "digits.jsonl").read_text().splitlines()]
# Tell us of anything that looks like this 8 but was written as another digit.
lookalikes = {
    "op": "watch",
    "id": "like-d8",
    "vector": digits[8]["vector"],
    "radius": 33,
    "where": {"digit": {"$ne": 8}},
}


def describe(alert: nearflow.Alert | nearflow.Update) -> str:
    match alert:
        case nearflow.Alert(rule="duplicate"):
            return f"{alert.id} is a near copy of {alert.neighbor}, at {alert.distance:.1f}"
        case nearflow.Alert(rule="novel"):
            return f"{alert.id} is like nothing before it: its 5th neighbour is at {alert.distance:.1f}"
        case nearflow.Alert():
            return f"{alert.id} matches the watch {alert.watch}, at {alert.distance:.1f}"
    return f"the watch {alert.watch} now has {[each.id for each in alert.neighbors]}"


flow = Dataflow("alerts")
events = op.input("digits", flow, TestingSource([lookalikes, *digits], batch_size=500))
out = nearflow.operators.knn("similar", events, k=5, window=600, alert_within=9, alert_quantile=0.95)
op.output("print", op.map("describe", out.alerts, describe), StdOutSink())
