"""How long a collection of a million items takes to come back."""

import json
from collections.abc import Iterator

import numpy as np
import redis

from nearflow.options import Options
from nearflow.store.keys import Keys
from scripts.benchmarks.harness import data, exact, processes, timing
from scripts.benchmarks.harness.figure import Figure

ITEMS, K, ROUNDS = 1_000_000, 10, 3


def bench_million_items() -> Iterator[Figure]:
    """From the command's start to its exit, having answered one query; beside a bare read of the same hashes."""
    items = data.load("sift", ITEMS)
    queries = items[:ROUNDS] + 1
    with processes.scratch() as folder, processes.redis_server() as url, redis.Redis.from_url(url) as client:
        np.save(folder / "items.npy", items)
        processes.nearflow("run", "items.npy", "--op", "upsert", "-k", K, "--redis", url, cwd=folder)
        asked = iter(queries)

        def restart() -> None:
            np.save(folder / "query.npy", next(asked)[None])
            processes.nearflow(
                "run", "query.npy", "--new-input", "--op", "query", "-o", "out.jsonl", "--redis", url, cwd=folder
            )

        def read() -> None:
            fields = sum(len(client.hgetall(Keys(Options.name).shard(shard))) for shard in range(Options.shards))
            assert fields >= len(items)

        seconds = timing.best_seconds({"ours": restart, "read": read}, rounds=ROUNDS, least=0)
        answers = [json.loads(line)["neighbors"] for line in (folder / "out.jsonl").read_text().splitlines()]
    rows = np.array([[int(each["id"][1:]) for each in answer] for answer in answers])
    distances = np.array([[each["distance"] for each in answer] for answer in answers])
    exact.check_nearest("restart", exact.brute_force(queries, items, "euclidean"), rows, distances, K)
    what = f"restart to a first answer, {len(items):,} sift items"
    yield Figure(what, seconds["ours"], "s", seconds["read"], "HGETALL with hiredis", at_most=3)
