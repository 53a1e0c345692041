"""Where a run's outputs and its recording go. Each is staged in a commit, and flushed once that is durable."""

import contextlib
import logging
import os
from collections.abc import Callable, Sequence

from nearflow import outputs
from nearflow.connectors.appending import AppendOnly
from nearflow.connectors.kafka import KafkaSink, is_kafka
from nearflow.errors import NearflowError, UsageError
from nearflow.formats import encoder_for, open_writer, recording
from nearflow.options import Options
from nearflow.running.origin import Origin, is_pipe
from nearflow.store.checkpoint import Checkpoint
from nearflow.store.commit import Commit

_FILE, _OWED, _RECORDING = "file:", "outputs", "recording"
_log = logging.getLogger("nearflow")


class Destinations:
    """Making it locks the files and reaches Kafka; `stack` closes what it opens."""

    def __init__(self, options: Options, origin: Origin, stack: contextlib.ExitStack) -> None:
        target = options.output or (None if origin.kind in ("stream", "kafka") else "-")
        self._streamed = {*outputs.STREAMS} if target is None else set()
        if options.webhook:
            self._streamed |= {outputs.Alert, outputs.Update}
        self._write: Callable[[Sequence[outputs.Output]], None] | None = None  # At least once.
        self._file: AppendOnly | None = None
        self._owed: Sequence[outputs.Output] = ()
        _refuse_shared_files(options, origin)
        if target and is_kafka(target):
            self._write = stack.enter_context(contextlib.closing(KafkaSink(target, options, options.name))).write
        elif target and (target == "-" or os.path.exists(target)) and is_pipe(target):
            self._write = stack.enter_context(open_writer(target, options)).write
        elif target:
            self._encoder = encoder_for(target)
            self._file = stack.enter_context(contextlib.closing(AppendOnly(target)))
        self._record = stack.enter_context(contextlib.closing(AppendOnly(options.record))) if options.record else None
        self._resumed: set[str] = set()
        self.starts_recording = False

    def check(self, options: Options, checkpoint: Checkpoint) -> None:
        """Refuse a file that is not as the collection left it. Writes nothing."""
        self._resumed = set()
        if self._file and not self._resume(self._file, checkpoint):
            known = _field(self._file) in checkpoint.control
            if not self._file.is_empty or (known and not options.new_input):
                raise _foreign(self._file, options, known)
        if self._record:
            resumed = self._resume(self._record, checkpoint) and self._record.size > 0
            self.starts_recording = not resumed
            if not resumed and not self._record.is_empty:
                raise NearflowError(f"{self._record.path} is not this collection's recording; name a new file")
            if resumed and checkpoint.control.get(_RECORDING) not in {each.encode() for each in self._resumed}:
                raise NearflowError(f"{self._record.path} lacks part of an earlier run; name a new file for --record")

    def open(self, options: Options, checkpoint: Checkpoint, commit: Commit) -> None:
        """Finish what the last run committed, and stage this run's first commit."""
        self.flush()
        for field in checkpoint.pending.keys() - self._resumed:
            if field.startswith(_FILE):
                _finish(field, checkpoint)
        owed = checkpoint.pending.get(_OWED, b"").split(b"\n")
        self.stage(commit, [outputs.decode(line) for line in owed if line], again=True)
        commit.control[_RECORDING] = None
        if self._record and self.starts_recording:
            self.stage_record(commit, recording.header(options))
        elif self._record:
            recording.check_continues(self._record.path, options)
            self.stage_record(commit, b"", whole=True)

    def stage(self, commit: Commit, emitted: Sequence[outputs.Output], *, again: bool = False) -> None:
        """`again`: an earlier run committed these for a destination that may not have got them."""
        if self._write:
            self._owed = emitted
            if emitted:
                commit.pending[_OWED] = outputs.encode_lines(emitted)
        elif self._file:
            _stage(
                self._file, commit, (b"" if self._file.size else self._encoder.header) + self._encoder.encode(emitted)
            )
        if len(self._streamed) == len(outputs.STREAMS):
            commit.streamed = emitted
        elif self._streamed and not again:
            commit.streamed = [each for each in emitted if type(each) in self._streamed]

    def stage_record(self, commit: Commit, frames: bytes, *, whole: bool = False) -> None:
        """`whole`: with these the recording has its snapshot, so a later run may go on with it."""
        if self._record:
            _stage(self._record, commit, frames)
            if whole:
                commit.control[_RECORDING] = _field(self._record).encode()

    def flush(self) -> None:
        for file in filter(None, (self._record, self._file)):
            file.flush()
        if self._write and self._owed:
            self._write(self._owed)
            self._owed = ()

    def _resume(self, file: AppendOnly, checkpoint: Checkpoint) -> bool:
        """A file is known by its path or, once moved, by its contents."""
        file.restart()
        own = _field(file)
        moved = [] if file.is_empty else [each for each in checkpoint.control if each.startswith(_FILE)]
        for field in [own, *moved] if own in checkpoint.control else moved:
            if file.resume(checkpoint.control[field], checkpoint.pending.get(field, b"")):
                self._resumed.add(field)
                return True
        return False


def _field(file: AppendOnly) -> str:
    return _FILE + os.fsencode(file.real_path).hex()


def _stage(file: AppendOnly, commit: Commit, data: bytes) -> None:
    field = _field(file)
    commit.control[field] = file.stage(data)
    if data:
        commit.pending[field] = data


def _finish(field: str, checkpoint: Checkpoint) -> None:
    """Complete a file that the last run was writing, and that this one does not name."""
    path = os.fsdecode(bytes.fromhex(field.removeprefix(_FILE)))
    with contextlib.suppress(OSError, NearflowError):
        # The path is stored data, so write only to a file whose own bytes show that it is ours.
        if os.path.isfile(path) and os.path.getsize(path):
            with contextlib.closing(AppendOnly(path)) as file:
                if file.resume(checkpoint.control[field], checkpoint.pending[field]):
                    file.flush()
                    return
    _log.warning("warning: %s is locked, gone or changed, so it may lack the last outputs of its run", path)


def _foreign(file: AppendOnly, options: Options, known: bool) -> NearflowError:
    if not known:
        what = f"holds something that collection {options.name!r} did not write; delete it"
    elif file.is_empty:
        what = (
            f"held the outputs of collection {options.name!r} and is gone; restore it, `nearflow drop` to start again"
        )
    else:
        what = f"has changed since collection {options.name!r} wrote it, or Redis has lost writes; restore it"
    return NearflowError(f"{file.path} {what}, or name a new file with -o")


def _refuse_shared_files(options: Options, origin: Origin) -> None:
    written = [os.path.realpath(path) for path in (options.output, options.record) if path]
    read = [origin.place, options.reference, options.covariance]
    read = [os.path.realpath(path) for path in read if isinstance(path, str | os.PathLike) and path not in ("", "-")]
    if len(set(written)) < len(written) or set(written) & set(read):
        raise UsageError("the input, -o and --record must be different files")
