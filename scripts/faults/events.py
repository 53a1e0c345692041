"""A seeded stream with every op, keys, disordered times, watches and a few bad events."""

import json
import random
from collections.abc import Iterator

OPTIONS = (
    "-k",
    3,
    "--window",
    3000,
    "--ttl",
    "150s",
    "--max-delay",
    "2s",
    "--alert-within",
    2,
    "--alert-quantile",
    0.99,
)
_OPS = {"observe": 600, "upsert": 200, "query": 100, "delete": 90, "watch": 3, "unwatch": 1, "tick": 1, "typo": 5}
_PER_SECOND = 100
_START = 1_700_000_000


def lines(seed: int, count: int) -> Iterator[bytes]:
    """The last is a tick that releases all that waits, since the Redis stream has no end."""
    rng = random.Random(seed)
    for number, op in enumerate(rng.choices(list(_OPS), list(_OPS.values()), k=count - 1)):
        event: dict[str, object] = {
            "op": op,
            "id": f"w{rng.randrange(8)}" if "watch" in op else f"i{rng.randrange(5000)}",
            "key": rng.choice("aaabc"),
            "time": _START + round(number / _PER_SECOND - 2.2 * rng.random() ** 4 - 2 * (op == "tick"), 2),
        }
        if op in ("observe", "upsert", "query", "watch"):
            event["vector"] = rng.choices(range(8), k=8)
        if op in ("observe", "upsert"):
            event["colour"] = rng.choice(["red", "green", "blue"])
        if op in ("query", "watch") and rng.random() < 0.3:
            event["where"] = {"colour": "red"}
        if op == "watch":
            event |= rng.choice([{"k": 3}, {"radius": 4}, {"radius": 6, "cooldown": 5}])
        yield json.dumps(event).encode() + b"\n"
    yield json.dumps({"op": "tick", "time": _START + count / _PER_SECOND}).encode() + b"\n"
