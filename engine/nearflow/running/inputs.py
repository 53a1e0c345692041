"""Everything that a run reads, from where the checkpoint left it: the reference, then the input."""

import contextlib
from collections.abc import Callable

from nearflow.chunks import Chunk, Source
from nearflow.connectors.file import FileSource
from nearflow.connectors.kafka import KafkaSource
from nearflow.connectors.redis_stream import RedisStreamSource
from nearflow.options import Options
from nearflow.running import cuts
from nearflow.running.joined import Idling, Joined, Reconnecting
from nearflow.running.origin import Origin
from nearflow.running.reference import Reference
from nearflow.store import backlog
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.patience import Patience

_FILE, _KAFKA, _STREAM = "input", "kafka", "stream"


class Inputs:
    """A `Source`. Making it raises for an input that cannot be resumed; `stack` closes what it opens."""

    def __init__(
        self, options: Options, origin: Origin, checkpoint: Checkpoint, patience: Patience, stack: contextlib.ExitStack
    ) -> None:
        self._options, self._origin, self._checkpoint, self._stack = options, origin, checkpoint, stack
        self._cuts = cuts.decode(checkpoint.cursor(cuts.CURSOR))
        # The cursors to commit before anything is read. None forgets one.
        self.opening: dict[str, bytes | None] = {}
        self.lag: Callable[[], int] = int
        self._progress: Callable[[], float | None] = lambda: None
        self._reference = Reference.remaining(options, checkpoint)
        if self._reference:
            stack.callback(self._reference.close)
            self.opening |= self._reference.opening()
        self._source = self._live(patience) if origin.live else self._file()

    def read(self, limit: int, wait: float) -> Chunk | None:
        loading = self._reference if self._reference and not self._reference.loaded else None
        chunk = (loading or self._source).read(limit, wait)
        if chunk is None or not self._cuts or (self._origin.kind == "pipe" and not loading):
            return chunk
        return cuts.pass_over(chunk, self._cuts)

    def progress(self) -> float | None:
        return self._reference.progress() if self._reference and not self._reference.loaded else self._progress()

    def after_cut(self, committed: bytes | None, cut: dict[str, int]) -> bytes:
        """The cursor of `cuts` once a chunk is cut. A pipe does not give its events again."""
        if self._origin.kind == "pipe":
            cut = cut | {_FILE: 0}
        counts = cuts.decode(committed)
        counts.update(cut)
        return cuts.encode(counts)

    def _cursor(self, source: str) -> bytes | None:
        if not self._options.new_input:
            return self._checkpoint.cursor(source)
        for partition in [each for each in self._cuts if each.startswith(source)]:
            del self._cuts[partition]
        self.opening |= {source: None, cuts.CURSOR: cuts.encode(self._cuts)}
        return None

    def _file(self) -> Source:
        resumable = self._origin.kind == "file"
        cursor = self._cursor(_FILE) if resumable else None
        source = FileSource(
            self._origin.place, self._options, cursor=cursor, follow=self._origin.live, resumable=resumable
        )
        self._progress = source.progress
        return self._stack.enter_context(contextlib.closing(source))

    def _live(self, patience: Patience) -> Source:
        options, cursor = self._options, self._checkpoint.cursor(_STREAM)
        stream = Reconnecting(RedisStreamSource(patience.connection, options, cursor=cursor), patience)
        self._stack.callback(stream.close)
        if self._origin.kind == "stream":
            return stream
        name, other = (_KAFKA, self._kafka()) if self._origin.kind == "kafka" else (_FILE, self._followed())
        # A stream that nobody has ever written to must not hold the watermark back.
        used = cursor is not None or patience(lambda: backlog.read(patience.connection)).entries > 0
        active = {name: frozenset([name]), _STREAM: frozenset([_STREAM] if used else [])}
        joined = Joined({name: other, _STREAM: stream}, None if options.max_delay is None else active)
        return self._stack.enter_context(contextlib.closing(joined))

    def _followed(self) -> Source:
        source, options = self._file(), self._options
        return source if options.max_delay is None else Idling(source, _FILE, options.idle.total_seconds())

    def _kafka(self) -> Source:
        source = KafkaSource(self._origin.place, self._options, cursor=self._cursor(_KAFKA))
        self.lag = source.lag
        return self._stack.enter_context(contextlib.closing(source))
