"""Store collections with this release, for later ones to open: python -m tests.store.stored.generate

Run it when the format's version changes. The files of earlier versions must stay as they are.
"""

import gzip
import json
import random
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import msgspec

from nearflow.store.connection import connect
from nearflow.store.embedded import Embedded
from nearflow.store.keys import FORMAT
from tests import model
from tests.running.collection import Collection, write

FOLDER = Path(__file__).parent
TIMED = {"k": 2, "window": 40, "ttl": 25, "max_delay": 6, "alert_within": 1, "alert_quantile": 0.75}
OPTIONS = {
    "dense": TIMED,
    "sparse": {"vectors": "sparse", "metric": "cosine"},
    "bits": {"vectors": "bits", "metric": "hamming"},
}
STORED, COUNT = 300, 400


class Stored(msgspec.Struct):
    """A collection's hashes after a run on the first lines of an input, and that run's output."""

    options: dict[str, object]
    lines: list[str]
    taken: int
    output: bytes
    hashes: dict[bytes, dict[bytes, bytes]]


def _events(kind: str) -> list[dict]:
    events = model.random_events(random.Random(11), COUNT)
    for event in events:
        if kind == "sparse" and "vector" in event:
            event["vector"] = dict(zip(("a", "b", "7"), event["vector"], strict=True))
        if kind == "bits" and "vector" in event:
            event["vector"] = "".join(f"{value + 3:x}" for value in event["vector"])
    return events


def _stored(url: str, kind: str) -> Stored:
    collection, events, output = Collection(url, kind), _events(kind), Path(f"{kind}.out")
    # A followed file has no end, so events still wait for the watermark when the run stops.
    with collection.live(write(kind, events[:STORED]), follow=True, output=output, shards=3, **OPTIONS[kind]):
        collection.await_events(STORED)
    with connect(collection.options) as connection:
        hashes = {key: connection.client.hgetall(key) for key in connection.client.keys(connection.keys.pattern)}
    return Stored(OPTIONS[kind], list(map(json.dumps, events)), STORED, output.read_bytes(), hashes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(Embedded(folder)) as server:
        for kind in OPTIONS:
            with gzip.open(FOLDER / f"format-{FORMAT}-{kind}.msgpack.gz", "xb") as file:
                file.write(msgspec.msgpack.encode(_stored(server.url, kind)))
