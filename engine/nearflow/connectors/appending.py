"""A file that grows exactly as a collection's commits say.

Each commit stores the file's next bytes as *pending*, with a mark: the file's size after them and a hash of its last
bytes. Only then are they written and synced. So after a crash the file ends somewhere within the pending bytes, and a
file that is in any other state holds something that we did not write.
"""

import fcntl
import os
import time
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from nearflow.errors import NearflowError

_TAIL_BYTES = 4096
_LOCK_SECONDS = 2  # A process that has just been killed may still hold the lock.


class _Mark(msgspec.Struct, array_like=True):
    size: int
    tail: int


class AppendOnly:
    """Holds the file's lock until it is closed."""

    def __init__(self, path: str) -> None:
        self.path, self.real_path = path, Path(os.path.realpath(path))
        self.size = 0  # With what is staged.
        self._unclaimed = not self.real_path.exists()
        self._tail = self._staged = b""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            self._lock()
        except BaseException:
            os.close(self._file)
            raise

    @property
    def is_empty(self) -> bool:
        return not os.fstat(self._file).st_size

    def resume(self, mark: bytes, pending: bytes) -> bool:
        """Whether this is the file that `mark` describes. If so, what it may lack of `pending` is staged."""
        wanted = msgspec.msgpack.decode(mark, type=_Mark)
        start, found = wanted.size - len(pending), os.fstat(self._file).st_size
        if not start <= found <= wanted.size:
            return False
        before = os.pread(self._file, min(start, _TAIL_BYTES), max(start - _TAIL_BYTES, 0))
        tail = (before + pending[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        # After a power cut, a file system may show zeros for what was never synced.
        written = os.pread(self._file, found - start, start).rstrip(b"\0")
        if xxh3_64_intdigest(tail) != wanted.tail or not pending.startswith(written):
            return False
        self.size, self._tail, self._staged = wanted.size, tail, pending
        return True

    def restart(self) -> None:
        """Take an empty file from its start."""
        self.size, self._tail, self._staged = 0, b"", b""

    def stage(self, data: bytes) -> bytes:
        """The mark to commit with these bytes. `flush` writes them."""
        found = os.fstat(self._file)
        if found.st_size != self.size or not found.st_nlink:
            raise NearflowError(f"{self.path} was changed or deleted by another program during the run")
        self.size += len(data)
        self._tail, self._staged = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:], data
        return msgspec.msgpack.encode(_Mark(self.size, xxh3_64_intdigest(self._tail)))

    def flush(self) -> None:
        try:
            if self._unclaimed:
                self._sync_folder()
            left = memoryview(self._staged)
            while left:
                left = left[os.pwrite(self._file, left, self.size - len(left)) :]
            if self._staged:
                os.fsync(self._file)
        except OSError as fault:
            raise NearflowError(f"{self.path}: {fault.strerror}; nothing is lost, and a rerun resumes") from None
        self._staged, self._unclaimed = b"", False

    def close(self) -> None:
        """A run that was refused leaves no new file behind."""
        if self._unclaimed and self.is_empty:
            self.real_path.unlink(missing_ok=True)
        os.close(self._file)

    def _lock(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise NearflowError(f"{self.path} is locked: another run is writing to it") from None
                time.sleep(0.02)

    def _sync_folder(self) -> None:
        folder = os.open(self.real_path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
