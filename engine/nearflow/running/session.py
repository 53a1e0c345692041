"""One engine's turn at a collection: what it reads, and what it does with the answers."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from nearflow.answers import Answered
from nearflow.chunks import Chunk
from nearflow.errors import NearflowError
from nearflow.formats import recording
from nearflow.options import Options
from nearflow.running import cuts, remembered
from nearflow.running.destinations import Destinations
from nearflow.running.inputs import Inputs
from nearflow.running.origin import Origin
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.commit import Commit, Committer
from nearflow.store.connection import Connection
from nearflow.store.fence import Fence
from nearflow.store.heartbeat import Heartbeat, refuse_eviction
from nearflow.store.keys import cursor_field
from nearflow.store.patience import Patience

_FILE_RUN_PATIENCE_SECONDS = 30
_encode_standing = msgspec.msgpack.Encoder().encode
_log = logging.getLogger("nearflow")


class Session:
    """The dataflow's `Source`, and its sink by `commit`. Making it takes the collection over; `stack` ends the turn."""

    def __init__(
        self, connection: Connection, given: Options, origin: Origin, stop: threading.Event, stack: contextlib.ExitStack
    ) -> None:
        self._origin, self._stack = origin, stack
        self._patience = Patience(connection, math.inf if origin.live else _FILE_RUN_PATIENCE_SECONDS, stop)
        self._destinations = Destinations(given, origin, stack)
        seen = self._rehearse(given)
        self._served = self._serve()
        fence = Fence.take(self._patience)
        checkpoint = self._patience(lambda: Checkpoint.read(connection))
        if checkpoint.commit != seen.commit:
            self.options = remembered.resolve(given, origin, checkpoint)
        self._open(fence, checkpoint)
        self.notes = list(self._notes(checkpoint))

    def read(self, limit: int, wait: float) -> Chunk | None:
        self._heartbeat.check()
        restored = next(self._restoring, None)
        return self._inputs.read(limit, wait) if restored is None else restored

    def progress(self) -> float | None:
        return self._inputs.progress()

    def commit(self, group: Sequence[Answered]) -> None:
        """Make chunks durable as one, then let their outputs out."""
        commit = self._merged(group)
        self._destinations.stage(commit, [output for answered in group for output in answered.outputs])
        if self.options.record:
            self._destinations.stage_record(commit, b"".join(map(recording.answered, group)))
        self._finish(commit)
        self._heartbeat.events += commit.events
        for answered in group:
            self._served(answered)

    def close(self) -> None:
        """`stack` closes the inputs: the last commits come after the source has closed."""

    def _rehearse(self, given: Options) -> Checkpoint:
        """Raise what can be raised before the fence is taken, so that a mistyped command stops no running engine."""
        patience, connection = self._patience, self._patience.connection
        patience(lambda: refuse_eviction(connection))
        seen = patience(lambda: Checkpoint.read(connection))
        self.options = remembered.resolve(given, self._origin, seen)
        self._destinations.check(self.options, seen)
        self._takes_over = patience(connection.engine_alive)
        if self._takes_over and self._origin.repeatable:
            with contextlib.ExitStack() as stack:
                Inputs(self.options, self._origin, seen, patience, stack)
        if not seen.exists and not patience(connection.persists):
            _log.warning("warning: %s runs without appendonly, so its restart can lose writes", connection.shown)
        return seen

    def _notes(self, checkpoint: Checkpoint) -> Iterator[str]:
        """What a user should know who sees no output yet."""
        standing, name, keys = checkpoint.standing, self.options.name, self._patience.connection.keys
        if self._takes_over:
            yield f"taking collection {name!r} over from the engine that ran last"
        if standing.seq:
            yield f"resuming collection {name!r}: {standing.items:,} items after {standing.seq:,} events"
        if self._origin.kind == "file" and checkpoint.cursor("input") and not self.options.new_input:
            yield f"{self._origin.place} goes on from where it was left; --new-input would read it from its start"
        if self.options.http and not self._origin.live:
            yield "this run ends with its input; with --follow it would go on serving, and take POST /events"
        if self._origin.kind == "stream":
            yield f"reading {keys.events}, which `nearflow send` and clients feed; Ctrl-C stops"

    def _serve(self) -> Callable[[Answered], None]:
        if not self.options.http:
            return lambda answered: None
        from nearflow.http.server import serving

        connection = self._patience.connection
        return self._stack.enter_context(serving(connection, self.options, takes_events=self._origin.live)).add

    def _open(self, fence: Fence, checkpoint: Checkpoint) -> None:
        options, stack = self.options, self._stack
        self._destinations.check(options, checkpoint)
        self._inputs = Inputs(options, self._origin, checkpoint, self._patience, stack)
        self._heartbeat = stack.enter_context(contextlib.closing(Heartbeat(fence, options.retain, self._inputs)))
        self._committer = Committer(self._patience, fence, checkpoint, options.shards, options.retain)
        stack.callback(self._committer.close)
        if options.webhook:
            from nearflow.connectors.webhook import delivering

            stack.enter_context(delivering(self._patience.connection, options))
        self._cut = self._inputs.opening.get(cuts.CURSOR, checkpoint.cursor(cuts.CURSOR))
        commit = Commit(control={**remembered.fields(options, self._origin), **_cursors(self._inputs.opening)})
        self._destinations.open(options, checkpoint, commit)
        self._finish(commit)
        self._restoring = self._snapshots()
        stack.callback(self._settle)

    def _snapshots(self) -> Iterator[Chunk]:
        recorded = self._destinations.starts_recording
        for snapshot in self._committer.snapshots():
            chunk = Chunk(snapshot=snapshot)
            if recorded:
                self._record(recording.frame(chunk), whole=False)
            yield chunk
        if recorded:
            self._record(b"", whole=True)

    def _record(self, frame: bytes, *, whole: bool) -> None:
        commit = Commit()
        self._destinations.stage_record(commit, frame, whole=whole)
        self._finish(commit)

    def _merged(self, group: Sequence[Answered]) -> Commit:
        commit, cursors = Commit(), dict[str, bytes]()
        for answered in group:
            assert answered.changes is not None, "a durable dataflow reports its changes"
            commit.changes.update(answered.changes)
            commit.replies += answered.replies
            commit.events += answered.events
            cursors |= answered.cursors
            self._cut = cursors.get(cuts.CURSOR, self._cut)
            if answered.cut is not None:
                self._cut = cursors[cuts.CURSOR] = self._inputs.after_cut(self._cut, dict(answered.cut))
        commit.control = {"standing": _encode_standing(group[-1].standing), **_cursors(cursors)}
        return commit

    def _finish(self, commit: Commit) -> None:
        self._settles = False
        self._committer.commit(commit)
        self._destinations.flush()
        self._settles = bool(commit.pending)

    def _settle(self) -> None:
        """Drop *pending* once it has been delivered, so that the next run does not deliver it again."""
        if self._settles:
            with contextlib.suppress(NearflowError):
                self._finish(Commit())


def _cursors(cursors: Mapping[str, bytes | None]) -> dict[str, bytes | None]:
    return {cursor_field(source): cursor for source, cursor in cursors.items()}
