"""The contract as a naive model, and seeded streams to compare the engine with it.

It keeps every write for ever and works out each answer from that history. Vectors are small whole numbers under the
Euclidean metric and times are whole seconds, so distances match to the bit, and ties and boundaries are common.
"""

import json
import math
import random
from fractions import Fraction

from nearflow import outputs


def random_options(rng: random.Random) -> dict:
    choices = {
        "k": [1, 3, 5],
        "window": [None, 1, 7, 40],
        "ttl": [None, None, 25],
        "max_delay": [None, None, 0, 6],
        "alert_within": [None, 1],
        rng.choice(["alert_beyond", "alert_quantile"]): [None, 0.75, 1],
    }
    return {name: value for name, values in choices.items() if (value := rng.choice(values)) is not None}


def random_events(rng: random.Random, count: int) -> list[dict]:
    """Every op, with keys, disordered times, search options and a few bad events."""
    weights = {"observe": 40, "upsert": 20, "query": 20, "delete": 10, "watch": 5, "unwatch": 1, "tick": 2, "bad": 2}
    keys = rng.choice([[None], [None, "a", "b"]])

    def some_id():
        return f"i{rng.randrange(30)}"

    def maybe(event, name, chance, values):
        if rng.random() < chance and (value := rng.choice(values)) is not None:
            event[name] = value

    events = []
    for number, op in enumerate(rng.choices(list(weights), list(weights.values()), k=count)):
        event = {"op": op, "id": f"w{rng.randrange(6)}" if "watch" in op else some_id()}
        maybe(event, "key", 1, keys)
        maybe(event, "time", 1 if op == "tick" else 0.95, [1000 + number // 2 - rng.randrange(9)])
        if op in ("observe", "upsert", "query", "watch"):
            event["vector"] = [rng.randrange(-3, 4) for _ in range(3)]
        if op in ("observe", "upsert"):
            maybe(event, "colour", 0.8, ["red", "green", "blue"])
        if op in ("observe", "upsert", "watch"):
            maybe(event, "ttl", 0.15, [0, 3, 60])
        if op in ("observe", "query", "watch"):
            maybe(event, "where", 0.2, [{"colour": "red"}, {"colour": "green"}])
        if op in ("observe", "query"):
            maybe(event, "k", 0.2, [1, 2, 50])
            maybe(event, "radius", 0.1, [0, 2, 3])
            maybe(event, "exclude", 0.1, [[some_id() for _ in range(9)]])
        if op == "query" and rng.random() < 0.2:
            event["like"] = [some_id()]
            del event["vector"]
        if op == "watch":
            event |= rng.choice([{"k": 1}, {"k": 4}, {"radius": 3}, {"radius": 4, "cooldown": 5}])
        events.append(event)
    return events


def comparable(engine_outputs) -> list[dict]:
    """Typed outputs, or lines of JSON, as `expected` gives them: a rejection is its type and seq alone."""
    dicts = [json.loads(each if isinstance(each, str | bytes) else outputs.encode(each)) for each in engine_outputs]
    return [{"type": "rejected", "seq": each["seq"]} if each["type"] == "rejected" else each for each in dicts]


def expected(events: list[dict], **options) -> list[dict]:
    model = _Model(options)
    for event in _in_processing_order(events, options):
        model.process(event)
    return model.outputs


def _in_processing_order(events, options):
    delay, waiting = options.get("max_delay"), []
    watermark = greatest = -math.inf
    for seq, given in enumerate(events):
        event = {"op": "observe", "id": f"#{seq}", **given, "seq": seq}
        op, time = event["op"], event.get("time")
        if op in ("observe", "upsert") and "ttl" in options:
            event.setdefault("ttl", options["ttl"])
        late = delay is not None and time is not None and time < watermark
        if op == "bad" or ("ttl" in event and time is None) or (late and op != "tick"):
            yield {"op": "bad", "seq": seq}
        elif delay is None or (op == "query" and time is None):
            yield event
        elif not late:
            if time is not None:
                greatest, watermark = max(greatest, time), max(watermark, time if op == "tick" else time - delay)
            waiting = sorted([*waiting, (greatest if time is None else time, seq, event)])
            while waiting and waiting[0][0] <= watermark:
                yield waiting.pop(0)[2]
    yield from (event for _, _, event in waiting)


def _distance(a, b):
    return math.sqrt(sum((x - y) ** 2 for x, y in zip(a["vector"], b["vector"], strict=True)))


def _passes(item, search):
    return all(item.get(name) == value for name, value in search.get("where", {}).items())


class _Model:
    def __init__(self, options):
        self.options, self.outputs, self.clock = options, [], -math.inf
        self.writes, self.latest, self.watches, self.distances = {}, {}, {}, {}

    def alive(self, event):
        return "ttl" not in event or self.clock < event["time"] + event["ttl"]

    def items(self, key):
        recent = self.writes.get(key, [])[-self.options.get("window", 0) :]
        return [write for write in recent if self.latest.get((key, write["id"])) is write and self.alive(write)]

    def nearest(self, search, k, left_out=()):
        items = [item for item in self.items(search.get("key")) if item["id"] not in left_out and _passes(item, search)]
        found = [{"id": item["id"], "distance": _distance(search, item)} for item in items]
        found = [each for each in found if each["distance"] <= search.get("radius", math.inf)]
        return sorted(found, key=lambda each: each["distance"])[:k]

    def emit(self, kind, event, **fields):
        repeated = {name: event[name] for name in ("seq", "id", "key", "time") if event.get(name) is not None}
        self.outputs.append({"type": kind, **repeated, **fields})

    def process(self, event):
        op, key = event["op"], event.get("key")
        if op == "bad":
            return self.emit("rejected", event)
        self.clock = max(self.clock, event.get("time", -math.inf))
        if not self.items(key):
            self.distances[key] = []
        if op in ("query", "observe"):
            self.search(event)
        if op in ("upsert", "observe"):
            self.write(event)
        if op == "delete":
            self.latest.pop((key, event["id"]), None)
        if op in ("watch", "unwatch"):
            self.watches.pop((key, event["id"]), None)
        if op == "watch":
            self.watches[key, event["id"]] = event
        return self.update(event)

    def search(self, event):
        key, left_out = event.get("key"), [*event.get("exclude", []), *event.get("like", [])]
        if "like" in event:
            example = [item for item in self.items(key) if item["id"] == event["like"][0]]
            if not example:
                return self.emit("rejected", {"seq": event["seq"]})
            event["vector"] = example[0]["vector"]
        k = event.get("k", 10_000 if "radius" in event else self.options.get("k", 5))
        found = self.nearest(event, k, left_out + [event["id"]] * (event["op"] == "observe"))
        self.emit("result", event, neighbors=found)
        return self.judge(event, found, k) if event["op"] == "observe" and found else None

    def judge(self, event, found, k):
        if found[0]["distance"] <= self.options.get("alert_within", -1):
            self.emit("alert", event, rule="duplicate", neighbor=found[0]["id"], distance=found[0]["distance"])
        if len(found) == k:
            history, bar = self.distances[event.get("key")], self.options.get("alert_beyond", math.inf)
            before = sorted(history[-10_000:])
            if "alert_quantile" in self.options and len(before) >= 100:
                bar = before[math.ceil(Fraction(str(self.options["alert_quantile"])) * len(before)) - 1]
            history.append(found[-1]["distance"])
            if found[-1]["distance"] > bar:
                self.emit("alert", event, rule="novel", distance=found[-1]["distance"])

    def write(self, event):
        key = event.get("key")
        self.writes.setdefault(key, []).append(event)
        self.latest[key, event["id"]] = event
        for watch in self.watches.values():
            listening = watch.get("key") == key and self.alive(watch) and self.clock >= watch.get("silent", -math.inf)
            if listening and _distance(watch, event) <= watch.get("radius", -1) and _passes(event, watch):
                watch["silent"] = self.clock + watch.get("cooldown", 0)
                self.emit("alert", event, rule="watch", watch=watch["id"], distance=_distance(watch, event))

    def update(self, event):
        for watch in self.watches.values():
            if "k" in watch and self.alive(watch) and (found := self.nearest(watch, watch["k"])) != watch.get("told"):
                watch["told"] = found
                self.emit("update", event | {"id": None, "key": watch.get("key")}, watch=watch["id"], neighbors=found)
