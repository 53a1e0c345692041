"""`nearflow.replay`: the dataflow as a Python iterator."""

import atexit
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any

from nearflow.answers import Answered
from nearflow.chunks import Chunk
from nearflow.connectors.memory import drained, parts_of, reference_chunks
from nearflow.connectors.replay_input import open_replay
from nearflow.dataflow.execution import execute, in_thread
from nearflow.dataflow.pace import most_events
from nearflow.options import Options
from nearflow.outputs import Output
from nearflow.prepared import with_metric

_AHEAD = 3  # Chunks handed in and not yet answered.
_TRICKLE = 8  # After a chunk of fewer events, the next may be long in coming: answer this one first.


def replay(events: str | os.PathLike[str] | Iterable[Any], **options: Any) -> Iterator[Output]:
    """Run events through the dataflow from an empty reference set, and yield the outputs in order.

    `events` is a path, a matrix with a vector a row, or an iterable of dicts, JSON texts or vectors. The options are
    those of `nearflow replay`; `reference` takes whatever `events` does.

    >>> points = [{"id": "a", "vector": [0, 0]}, {"id": "b", "vector": [3, 4]}]
    >>> [output.neighbors for output in replay(points, k=1)]
    [[], [Neighbor(id='a', distance=5.0, attrs=None)]]
    """
    checked = Options.for_python("replay", options)
    chunks: Iterable[Chunk]
    if isinstance(events, str | os.PathLike):
        source, checked = open_replay(os.fspath(events), checked)
        chunks = drained(source, most_events(checked))
    else:
        chunks = chain((Chunk([part]) for part in parts_of(events, most_events(checked))), [Chunk(end=True)])
    checked = with_metric(checked)
    return _outputs(checked, chain(reference_chunks(checked, most_events(checked)), chunks))


class _Handed:
    """A source fed by the caller's own thread, so that the caller's iterator runs only there."""

    def __init__(self) -> None:
        self.chunks: SimpleQueue[Chunk] = SimpleQueue()

    def read(self, limit: int, wait: float) -> Chunk | None:
        with suppress(Empty):
            return self.chunks.get(timeout=wait)
        return None

    def close(self) -> None:
        pass


def _outputs(options: Options, chunks: Iterable[Chunk]) -> Iterator[Output]:
    source, stop = _Handed(), threading.Event()
    answers: SimpleQueue[list[Answered] | None] = SimpleQueue()
    running = in_thread(lambda: execute(options, source, answers.put, durable=False, stop=stop))
    running.add_done_callback(lambda _: answers.put(None))

    def finish() -> None:
        stop.set()
        running.exception()

    atexit.register(finish)  # An iterator may be left unfinished.
    try:
        unanswered, unfinished = 0, False
        for chunk in chunks:
            source.chunks.put(chunk)
            unanswered += len(chunk)
            ahead = _AHEAD * len(chunk) if len(chunk) >= _TRICKLE else 0
            while chunk.end or unfinished or unanswered > ahead:
                if (group := answers.get()) is None:
                    return running.result()
                for answered in group:
                    unanswered, unfinished = unanswered - answered.events, answered.unfinished
                    yield from answered.outputs
        running.result()
    finally:
        finish()
        atexit.unregister(finish)
