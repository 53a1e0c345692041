"""Nearflow as an operator in your own Bytewax flow."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Stream, operator
from bytewax.operators import StatefulBatchLogic

from nearflow.chunks import Chunk, Part, Record
from nearflow.connectors.memory import record_of, reference_chunks
from nearflow.dataflow.lanes import lanes
from nearflow.dataflow.pace import most_events
from nearflow.dataflow.stages import Failed, Outcome, answer
from nearflow.errors import UsageError
from nearflow.options import Options, cores
from nearflow.outputs import STREAMS, Alert, Output, Rejected, Result, Update
from nearflow.prepared import with_metric

_HELD, _QUIET = timedelta(milliseconds=3), timedelta(milliseconds=100)


@dataclass(frozen=True)
class KnnOut:
    """The outputs of `knn`, each stream in processing order."""

    results: Stream[Result]
    alerts: Stream[Alert | Update]
    rejected: Stream[Rejected]


class _Chunking(StatefulBatchLogic[list[Any], Chunk, None]):
    """Puts the reference first, and the end of the stream last.

    Many sources give one item at a time. Events that follow closely on others are held for a moment, to share a chunk.
    """

    def __init__(self, options: Options, _: None) -> None:
        self._limit = most_events(options)
        self._reference = reference_chunks(options, self._limit)
        self._held: list[Record] = []
        self._due = datetime.min.replace(tzinfo=UTC)

    def on_batch(self, values: list[list[Any]]) -> tuple[Iterable[Chunk], bool]:
        now = datetime.now(UTC)
        if not self._held:
            self._due = now if now - self._due > _QUIET else now + _HELD
        self._held += [record for events in values for record in map(record_of, events) if record is not None]
        ripe = len(self._held) >= self._limit or now >= self._due
        return self._released() if ripe else [], self.RETAIN

    def notify_at(self) -> datetime | None:
        return self._due if self._held else None

    def on_notify(self) -> tuple[Iterable[Chunk], bool]:
        return self._released(), self.RETAIN

    def on_eof(self) -> tuple[Iterable[Chunk], bool]:
        return [*self._released(), Chunk(end=True)], self.DISCARD

    def _released(self) -> list[Chunk]:
        held, limit, self._held = self._held, self._limit, []
        return [*self._reference, *(Chunk([Part(held[start : start + limit])]) for start in range(0, len(held), limit))]

    def snapshot(self) -> None:
        return None


def _outputs(stream: str, keyed: tuple[str, Outcome]) -> list[Output]:
    _, outcome = keyed
    if isinstance(outcome, Failed):
        raise outcome.error
    return [output for output in outcome.outputs if STREAMS[type(output)] == stream] if outcome else []


@operator
def knn(step_id: str, up: Stream[Any], **options: Any) -> KnnOut:
    """Answer each event of a stream (a dict, JSON text or a vector) with its exact nearest neighbours.

    The options are those of `nearflow.replay`. Set `workers` to the number of workers that run the flow; it defaults to
    this machine's cores, and changes only the speed. The reference set lives in memory for one execution.
    """
    checked = with_metric(Options.for_python("knn", options))
    if checked.strict:
        raise UsageError(
            "knn takes no 'strict'; to stop at a rejection, pass its `rejected` stream to Bytewax's `raises`"
        )
    keys = lanes(checked.workers or cores())
    keyed = op.flat_map_batch("gather", up, lambda events: [(keys[0], events)])
    chunks = op.key_rm("chunks", op.stateful_batch("chunk", keyed, partial(_Chunking, checked)))
    outcomes = answer(chunks, checked, keys, durable=False, bounded=False)
    streams: list[Any] = [op.flat_map(name, outcomes, partial(_outputs, name)) for name in KnnOut.__annotations__]
    return KnnOut(*streams)
