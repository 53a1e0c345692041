"""The dataflow's graph: decode, sequence, route, write, scan and merge, each a keyed Bytewax operator.

The single stages run on the first worker's lane; `write` and `scan` run on every lane.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import bytewax.operators as op
from bytewax.dataflow import Stream
from bytewax.operators import StatefulBatchLogic

from nearflow.answers import Answered
from nearflow.chunks import Chunk
from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.stream.batches import Batch, Partial, Work
from nearflow.stream.decode import Decoder
from nearflow.stream.examples import Examples
from nearflow.stream.merge import Merge
from nearflow.stream.route import Router
from nearflow.stream.sequencer import Sequencer
from nearflow.stream.shard import Shard

# A stage takes one message, and gives messages with the lane that each goes to.
Stage: TypeAlias = Callable[[Any], Iterable[tuple[str, Any]]]


@dataclass(frozen=True)
class Failed:
    """Bytewax turns an exception into a panic, and loses it between processes. So it travels on as a message."""

    error: Exception


# What leaves the graph for each chunk: None for a snapshot.
Outcome: TypeAlias = Answered | Failed | None


class Logic(StatefulBatchLogic[Any, tuple[str, Any], bool]):
    """Runs one stage on one lane. After an error it passes that on, and takes nothing more."""

    def __init__(self, build: Callable[[], Stage], first_lane: str, resumed: bool | None) -> None:
        if resumed:
            raise NearflowError(
                "knn cannot resume from Bytewax's recovery store, which does not hold the reference set; "
                "run the flow without recovery, or use `nearflow run`"
            )
        self._stage, self._first_lane, self._failed = cache(build), first_lane, False

    def on_batch(self, values: list[Any]) -> tuple[list[tuple[str, Any]], bool]:
        out: list[tuple[str, Any]] = []
        for value in values:
            if isinstance(value, Failed):
                out.append((self._first_lane, value))
            elif not self._failed:
                try:
                    out += self._stage()(value)
                except Exception as error:
                    if not isinstance(error, NearflowError):
                        error.add_note(traceback.format_exc())
                    self._failed = True
                    out.append((self._first_lane, Failed(error)))
        return out, self.RETAIN

    def snapshot(self) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class _Task:
    """For one worker. The whole batch rides with the first worker's, to reach the merge without leaving its thread."""

    worker: int
    work: Work
    batch: Batch | None


@dataclass(frozen=True, slots=True)
class _Ready:
    """A batch may be scanned once its worker has its own of these and, with examples, every other worker's too."""

    worker: int
    number: int
    examples: Examples | None
    batch: Batch | None = None


class _Gathering:
    """Messages from several workers come in no common order. This gives each batch's, once whole, in batch order."""

    def __init__(self) -> None:
        self._next = 0
        self._pieces: defaultdict[int, list[Any]] = defaultdict(list)
        self._needs: dict[int, int] = {}

    def add(self, number: int, piece: Any, needs: int) -> Iterator[list[Any]]:
        self._pieces[number].append(piece)
        self._needs[number] = needs
        while self._next in self._needs and len(self._pieces[self._next]) == self._needs[self._next]:
            del self._needs[self._next]
            self._next += 1
            yield self._pieces.pop(self._next - 1)


class _Stages:
    """Builds each stage on the worker that runs it."""

    def __init__(self, options: Options, lanes: list[str], durable: bool) -> None:
        self._options, self._lanes, self._durable = options, lanes, durable
        # `write` and `scan` have the same key, so they meet their shard on the same thread.
        self._shard = cache(partial(Shard, options))

    def decode(self) -> Stage:
        decoder = Decoder(self._options)
        return lambda chunk: [(self._lanes[0], decoder.decode(chunk))]

    def sequence(self) -> Stage:
        sequencer = Sequencer(self._options, self._durable)
        return lambda decoded: [(self._lanes[0], batch) for batch in sequencer.sequence(decoded)]

    def route(self) -> Stage:
        router = Router(self._options, len(self._lanes))
        return lambda batch: [
            (self._lanes[worker], _Task(worker, work, None if worker else batch))
            for worker, work in enumerate(router.route(batch))
        ]

    def write(self) -> Stage:
        def stage(task: _Task) -> Iterator[tuple[str, _Ready]]:
            examples = self._shard(task.worker).take(task.work)
            for worker in [task.worker] if examples is None else range(len(self._lanes)):
                batch = task.batch if worker == task.worker else None
                yield self._lanes[worker], _Ready(worker, task.work.number, examples, batch)

        return stage

    def scan(self) -> Stage:
        gathering = _Gathering()

        def stage(ready: _Ready) -> Iterator[tuple[str, tuple[Partial, Batch | None]]]:
            for pieces in gathering.add(ready.number, ready, 1 if ready.examples is None else len(self._lanes)):
                partial = self._shard(ready.worker).scan([each.examples for each in pieces if each.examples])
                yield self._lanes[0], (partial, next((each.batch for each in pieces if each.batch), None))

        return stage

    def merge(self) -> Stage:
        gathering, merge = _Gathering(), Merge(self._options)

        def stage(found: tuple[Partial, Batch | None]) -> Iterator[tuple[str, Answered | None]]:
            for pieces in gathering.add(found[0].number, found, len(self._lanes)):
                partials, batches = zip(*sorted(pieces, key=lambda piece: piece[0].worker), strict=True)
                answered = merge.merge(batches[0], partials)
                if answered is not None or batches[0].state is not None:
                    yield self._lanes[0], answered

        return stage


def _onward(keyed: list[tuple[str, Any]]) -> list[Any]:
    return [value for _, value in keyed]


def answer(chunks: Stream[tuple[str, Chunk]], options: Options, lanes: list[str], durable: bool) -> Stream[Outcome]:
    """Add the stages to a flow whose chunks come on the first lane."""
    stages = _Stages(options, lanes, durable)
    stream: Stream[Any] = chunks
    for build in (stages.decode, stages.sequence, stages.route, stages.write, stages.scan, stages.merge):
        keyed = op.stateful_batch(build.__name__, stream, partial(Logic, build, lanes[0]))
        stream = op.flat_map_batch(f"from_{build.__name__}", keyed, _onward)
    return op.flat_map_batch("outcomes", stream, _onward)
