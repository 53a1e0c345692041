"""`nearflow replay`: a file through the dataflow, with no Redis."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing

from nearflow.answers import Answered
from nearflow.chunks import Chunk, Source
from nearflow.cli.progress import Progress
from nearflow.connectors.memory import reference_chunks
from nearflow.connectors.replay_input import open_replay
from nearflow.connectors.replay_output import open_output
from nearflow.dataflow import execute, stop_on_signals
from nearflow.dataflow.pace import most_events
from nearflow.options import Options
from nearflow.prepared import with_metric

_INTERRUPTED = 130


class _Preceded:
    def __init__(self, first: Iterator[Chunk], source: Source) -> None:
        self._first, self._source = first, source
        self.ended = False

    def read(self, limit: int, wait: float) -> Chunk | None:
        chunk = next(self._first, None)
        chunk = self._source.read(limit, wait) if chunk is None else chunk
        self.ended = chunk is not None and chunk.end
        return chunk

    def close(self) -> None:
        self._source.close()


def main(arguments: Namespace, options: Options) -> int:
    options.check_input(arguments.input)
    events, options = open_replay(arguments.input, options)
    options = with_metric(options)
    with (
        closing(_Preceded(reference_chunks(options, most_events(options)), events)) as source,
        stop_on_signals() as stop,
        Progress(events.progress, options) as progress,
        open_output(options, [arguments.input]) as writer,
    ):

        def deliver(group: list[Answered]) -> None:
            for answered in group:
                writer.write(answered.outputs)
                progress.add(answered)

        execute(options, source, deliver, durable=False, stop=stop)
    # A replay cannot resume, so one that was cut short is not done.
    return progress.exit_status if source.ended else _INTERRUPTED
