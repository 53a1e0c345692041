"""Where a collection stands."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from nearflow.store import backlog
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.connection import Connection
from nearflow.store.heartbeat import Pulse

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """A collection as of its last commit."""

    name: str
    engine_alive: bool
    engine: str | None  # Its host and process id.
    items: int
    shards: list[int]  # The items in each.
    watches: int
    events: int  # Taken so far, rejected ones too: the next seq.
    waiting: int  # For the watermark.
    lag: int  # Entries of the Redis stream not yet committed, and Kafka messages not yet read.
    lag_seconds: float  # The age of the oldest of those entries.
    progress: float | None  # The share of the input file that has been read.
    rate: float  # Events a second, over the last few seconds.
    dim: int | None
    clock: datetime | None
    watermark: datetime | None
    recall: float | None  # As measured under `--recall`.
    options: dict[str, Any]  # Those that the collection remembers.


def read(connection: Connection) -> Status:
    checkpoint = Checkpoint.read(connection, pending=False)
    standing, options, behind = checkpoint.standing, checkpoint.options, backlog.read(connection)
    beat = connection.client.get(connection.keys.engine)
    pulse = msgspec.json.decode(beat, type=Pulse) if beat else None
    return Status(
        name=connection.keys.name,
        engine_alive=pulse is not None,
        engine=f"process {pulse.pid} on {pulse.host}" if pulse else None,
        items=standing.items,
        shards=_shard_sizes(connection, options.get("shards", 0)),
        watches=standing.watches,
        events=standing.seq,
        waiting=standing.waiting,
        lag=behind.entries + (pulse.lag if pulse else 0),
        lag_seconds=round(behind.seconds, 3),
        progress=pulse.progress if pulse else None,
        rate=pulse.rate if pulse else 0.0,
        dim=standing.dim or options.get("dim"),
        clock=_moment(standing.clock),
        watermark=_moment(standing.watermark),
        recall=standing.recall,
        options=options,
    )


def _shard_sizes(connection: Connection, count: int) -> list[int]:
    with connection.client.pipeline(transaction=False) as pipeline:
        for shard in range(count):
            pipeline.hlen(connection.keys.shard(shard))
        # Two fields of each are not items.
        return [max(fields - 2, 0) for fields in pipeline.execute()]


def _moment(micros: int | None) -> datetime | None:
    if micros is None:
        return None
    return _EPOCH + max(timedelta(microseconds=micros), datetime.min.replace(tzinfo=UTC) - _EPOCH)
