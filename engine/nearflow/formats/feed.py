"""The bytes of a file or a pipe, decompressed, with no read that blocks for longer than its caller allows."""

import gzip
import io
import math
import os
import queue
import stat
import threading
import time
import zlib
from contextlib import ExitStack
from importlib import import_module
from typing import IO, Any

from xxhash import xxh3_64

from nearflow.errors import NearflowError

BLOCK_BYTES = 2**20
_POLL_SECONDS = 0.01


class Feed:
    """`more` adds to `buffer`, and `drop` removes from its front what has been used."""

    def __init__(self, path: str, *, follow: bool = False, hashed: bool = False) -> None:
        self.name = "standard input" if path == "-" else path
        try:
            self.file = io.BufferedReader(io.FileIO(0, closefd=False) if path == "-" else io.FileIO(path))
        except OSError as fault:
            raise NearflowError(f"{self.name}: {fault.strerror}") from None
        self.regular = stat.S_ISREG(os.fstat(self.file.fileno()).st_mode)
        self.follow = follow and self.regular
        self.buffer = bytearray()
        self.ended = False  # Nothing will be added to the buffer.
        self.position = 0  # How many bytes were dropped.
        self.hash = xxh3_64() if hashed else None  # Of those bytes.
        self.skipped_lines = 0  # The line feeds that `skip` has passed.
        self._path = path
        self._others = ExitStack()
        self._stream: IO[bytes] = self.file
        self._faults: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error)
        self._blocks: queue.Queue[bytes | NearflowError] = queue.Queue(64)
        if self.regular:
            self._decompress()
        else:
            threading.Thread(target=self._pump, name="nearflow-pipe", daemon=True).start()

    @property
    def plain(self) -> bool:
        """Whether `file` can be read at any offset, in place of the feed."""
        return self.regular and self._stream is self.file

    @property
    def digest(self) -> int:
        return self.hash.intdigest() if self.hash else 0

    def more(self, wait: float) -> bool:
        """Read on. False at the end, or when nothing came within `wait` seconds."""
        if self.ended:
            return False
        block = self._from_file(wait) if self.regular else self._from_pipe(wait)
        self.ended = block == b""
        self.buffer += block or b""
        return bool(block)

    def fill(self, count: int, wait: float) -> bool:
        """Read until the buffer has `count` bytes. False if the end comes first, or they are not there in time."""
        deadline = time.monotonic() + wait
        while len(self.buffer) < count and self.more(deadline - time.monotonic()):
            pass
        return len(self.buffer) >= count

    def drop(self, count: int) -> None:
        if self.hash:
            self.hash.update(memoryview(self.buffer)[:count])
        del self.buffer[:count]
        self.position += count

    def skip(self, position: int) -> bytes:
        """Drop all up to a position, or to the end if that comes first. Returns the last byte dropped."""
        last = b""
        while (left := position - self.position) > 0 and self.fill(1, 0 if self.regular else math.inf):
            count = min(left, len(self.buffer))
            last = bytes(self.buffer[count - 1 : count])
            self.skipped_lines += self.buffer.count(b"\n", 0, count)
            self.drop(count)
        return last

    def closes(self, file: IO[bytes]) -> IO[bytes]:
        """Have a file closed with the feed."""
        return self._others.enter_context(file)

    def progress(self) -> float | None:
        if not self.regular or self.follow or self.file.closed:
            return None
        read = os.lseek(self.file.fileno(), 0, os.SEEK_CUR) / (os.fstat(self.file.fileno()).st_size or 1)
        return min(1.0, read) * self.position / (self.position + len(self.buffer) or 1)

    def close(self) -> None:
        self._others.close()
        # The pump may be blocked on a pipe, holding the lock of the buffered file.
        (self.file if self.regular else self.file.raw).close()

    def _decompress(self) -> None:
        magic = self.file.peek(4)[:4]
        opener: Any = None
        if magic.startswith(b"\x1f\x8b"):
            opener = gzip
        elif magic == b"\x28\xb5\x2f\xfd" or magic == b"\x50\x2a\x4d\x18":  # pzstd starts with a skippable frame.
            opener = import_module("backports.zstd")
            self._faults += (opener.ZstdError,)
        if opener:
            self._stream = opener.open(self.file)

    def _block(self) -> bytes:
        stream: Any = self._stream
        try:
            return bytes(stream.read1(BLOCK_BYTES))
        except self._faults as fault:
            raise NearflowError(f"{self.name} is damaged or cannot be read: {fault}") from None

    def _from_file(self, wait: float) -> bytes | None:
        deadline = time.monotonic() + wait
        while not (block := self._block()) and self.follow:
            self._check_in_place()
            if (left := deadline - time.monotonic()) <= 0:
                return None
            time.sleep(min(left, _POLL_SECONDS))
        return block

    def _check_in_place(self) -> None:
        """Refuse a followed file that was cut or rotated, which would otherwise go silent for ever."""
        opened = os.fstat(self.file.fileno())
        moved = self._path != "-" and not (os.path.exists(self._path) and os.path.samestat(opened, os.stat(self._path)))
        if opened.st_size < self.file.tell() or (moved and opened.st_size == self.file.tell()):
            raise NearflowError(f"{self.name} was cut short or replaced; --new-input reads the new file from its start")

    def _from_pipe(self, wait: float) -> bytes | None:
        try:
            block = self._blocks.get(timeout=min(max(wait, 0), threading.TIMEOUT_MAX))
        except queue.Empty:
            return None
        if isinstance(block, NearflowError):
            raise block
        return block

    def _pump(self) -> None:
        try:
            self._decompress()
            while block := self._block():
                self._blocks.put(block)
            self._blocks.put(b"")
        except (NearflowError, OSError, ValueError) as fault:
            self._blocks.put(fault if isinstance(fault, NearflowError) else NearflowError(f"{self.name}: {fault}"))
