"""The dataflow's graph: decode, sequence, route, write, scan and merge, each a Bytewax operator.

The single stages run on the first worker's lane; `write` and `scan` run on every lane.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any, Generic, TypeAlias, TypeVar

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
from nearflow.stream.worker import Worker

T = TypeVar("T")
Stage: TypeAlias = Callable[[Any], Iterable[Any]]


@dataclass(frozen=True)
class Failed:
    """Bytewax turns an exception into a panic, and loses it between processes. So it travels on as a message."""

    error: Exception


# What leaves the graph for each chunk: None for a snapshot.
Outcome: TypeAlias = Answered | Failed | None


class _Guarded(StatefulBatchLogic[Any, Any, bool]):
    """One stage on one lane, built when first needed. After an error it passes that on, and takes nothing more."""

    def __init__(self, build: Callable[[], Stage], resumed: bool | None = None) -> None:
        if resumed:
            raise NearflowError(
                "knn cannot resume from Bytewax's recovery store, which does not hold the reference set; "
                "run the flow without recovery, or use `nearflow run`"
            )
        self._stage, self._failed = cache(build), False

    def on_batch(self, values: list[Any]) -> tuple[list[Any], bool]:
        out: list[Any] = []
        for value in values:
            if isinstance(value, Failed):
                out.append(value)
            elif not self._failed:
                try:
                    out += self._stage()(value)
                except Exception as error:
                    if not isinstance(error, NearflowError):
                        error.add_note(traceback.format_exc())
                    self._failed = True
                    out.append(Failed(error))
        return out, self.RETAIN

    def snapshot(self) -> bool:
        return True


@dataclass(slots=True)
class _Task:
    """For one worker. The whole batch rides with the first worker's, to reach the merge without leaving its thread."""

    worker: int
    turns: Sequence[int]  # For each worker that takes part, how many batches it has had before.
    work: Work
    batch: Batch | None


@dataclass(slots=True)
class _Ready:
    """A worker scans a batch once it has its own of these or, if the batch has examples, one from every worker."""

    worker: int
    turns: Sequence[int]
    examples: Examples | None
    batch: Batch | None


@dataclass(slots=True)
class _Scanned:
    turns: Sequence[int]
    partial: Partial
    batch: Batch | None


class _Gathering(Generic[T]):
    """Messages from several workers come in no common order. This gives each batch's, once whole, in batch order."""

    def __init__(self) -> None:
        self._next = 0
        self._pieces: defaultdict[int, list[T]] = defaultdict(list)
        self._needs: dict[int, int] = {}

    def add(self, turn: int, piece: T, needs: int) -> Iterator[list[T]]:
        self._pieces[turn].append(piece)
        self._needs[turn] = needs
        while self._next in self._needs and len(self._pieces[self._next]) == self._needs[self._next]:
            del self._needs[self._next]
            self._next += 1
            yield self._pieces.pop(self._next - 1)


class _Stages:
    """Builds each stage on the worker that runs it."""

    def __init__(self, options: Options, workers: int, durable: bool, bounded: bool) -> None:
        self._options, self._count, self._durable, self._bounded = options, workers, durable, bounded
        # `write` and `scan` have the same key, so they meet their `Worker` on the same thread.
        self._workers: dict[int, Worker] = {}

    def decode(self) -> Stage:
        decoder = Decoder(self._options)
        return lambda chunk: [decoder.decode(chunk)]

    def sequence(self) -> Stage:
        return Sequencer(self._options, self._durable, self._bounded).sequence

    def _router(self) -> Router:
        options = self._options
        return Router(options, self._count, at_once=options.processes > 1 or bool(options.peers))

    def route(self) -> Stage:
        router, first_batch = self._router(), list[int]()

        def stage(batch: Batch) -> list[_Task]:
            nonlocal router, first_batch
            if batch.number == 0:  # A flow can be executed again, and only its keyed operators are then built anew.
                router, first_batch = self._router(), []
            works = router.route(batch)
            first_batch.extend([batch.number] * (len(works) - len(first_batch)))
            turns = [batch.number - first for first in first_batch]
            return [_Task(worker, turns, work, None if worker else batch) for worker, work in enumerate(works)]

        return stage

    def write(self) -> Stage:
        def stage(task: _Task) -> Iterator[_Ready]:
            if task.turns[task.worker] == 0:
                self._workers[task.worker] = Worker(self._options, task.worker)
            examples = self._workers[task.worker].take(task.work)
            for worker in [task.worker] if examples is None else range(len(task.turns)):
                yield _Ready(worker, task.turns, examples, task.batch if worker == task.worker else None)

        return stage

    def scan(self) -> Stage:
        gathering = _Gathering[_Ready]()

        def stage(ready: _Ready) -> Iterator[_Scanned]:
            needs = 1 if ready.examples is None else len(ready.turns)
            for pieces in gathering.add(ready.turns[ready.worker], ready, needs):
                found = self._workers[ready.worker].scan([each.examples for each in pieces if each.examples])
                yield _Scanned(pieces[0].turns, found, next((each.batch for each in pieces if each.batch), None))

        return stage

    def merge(self) -> Stage:
        gathering, merge = _Gathering[_Scanned](), Merge(self._options)

        def stage(scanned: _Scanned) -> Iterator[Answered | None]:
            for pieces in gathering.add(scanned.turns[0], scanned, len(scanned.turns)):
                batch = next(each.batch for each in pieces if each.batch)
                answered = merge.merge(batch, sorted((each.partial for each in pieces), key=attrgetter("worker")))
                if answered is not None or batch.state is not None:
                    yield answered

        return stage


def answer(
    chunks: Stream[Chunk], options: Options, lanes: list[str], *, durable: bool, bounded: bool
) -> Stream[tuple[str, Outcome]]:
    """Add the stages to a flow whose chunks all come from one worker. `Sequencer` explains `bounded`."""
    stages = _Stages(options, len(lanes), durable, bounded)

    def sent_on(messages: list[Any]) -> list[tuple[str, Any]]:
        """Key each message by the lane of the worker that it names, or else by the first."""
        return [(lanes[getattr(message, "worker", 0)], message) for message in messages]

    def unkeyed(keyed: list[tuple[str, Any]]) -> list[Any]:
        return [message for _, message in keyed]

    # An operator with a key costs twice as much as one without, which these two do not need: each follows a single one.
    decode, route = _Guarded(stages.decode).on_batch, _Guarded(stages.route).on_batch
    stream: Stream[Any] = op.flat_map_batch("decode", chunks, lambda chunks: sent_on(decode(chunks)[0]))
    stream = op.stateful_batch("sequence", stream, partial(_Guarded, stages.sequence))
    stream = op.flat_map_batch("route", stream, lambda batches: sent_on(route(unkeyed(batches))[0]))
    for build in (stages.write, stages.scan):
        stream = op.stateful_batch(build.__name__, stream, partial(_Guarded, build))
        stream = op.flat_map_batch(f"from_{build.__name__}", stream, lambda keyed: sent_on(unkeyed(keyed)))
    return op.stateful_batch("merge", stream, partial(_Guarded, stages.merge))
