"""The embedded server: a real `redis-server` in the data folder, shared by every process that uses that folder."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from nearflow.errors import NearflowError, UsageError
from nearflow.store.binary import fetched_server, redis_server

_SOCKET_PATH_BYTES = 100  # The kernel takes 104 on macOS, 108 on Linux.
_START_SECONDS = 120
_STOP_SECONDS = 35
_FULL_BYTES = 32 * 2**20
_SETTINGS = {
    "port": "0",
    "unixsocket": "redis.sock",
    "unixsocketperm": "700",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "always",
    "maxmemory-policy": "noeviction",
    # A rewrite copies the whole data set, so do it seldom; vectors do not compress, so do not try.
    "auto-aof-rewrite-min-size": "256mb",
    "auto-aof-rewrite-percentage": "200",
    "rdbcompression": "no",
    # A commit is as large as its batches, and these guard against clients that this server does not have.
    "proto-max-bulk-len": "64gb",
    "client-query-buffer-limit": "64gb",
    "loglevel": "warning",
}


class Embedded:
    """One user's hold on the server. The server stops when the last hold ends, by `close` or by death."""

    def __init__(self, data_dir: str | Path) -> None:
        self.folder = Path(data_dir).expanduser().resolve()
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"--data-dir must be a folder, and {data_dir} is not")
        if not self.folder.is_dir():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
        self.socket = _short(self.folder) / "redis.sock"
        self.url = f"unix://{quote(str(self.socket))}"
        self._log = self.folder / "redis.log"
        self._program: str | None = None
        self._hold = self._open("users.lock")
        try:
            fcntl.flock(self._hold, fcntl.LOCK_SH)
            self.revive()
        except BaseException:
            os.close(self._hold)
            raise

    def revive(self) -> None:
        """Return once the server listens, starting it if need be. It may still be loading its data."""
        tried = None
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with self._lock_if_free("keeper.lock", fcntl.LOCK_EX) as lock:
                if lock is None and self._listens():
                    return
                if lock is not None:
                    if (program := self._next_program()) == tried:
                        break
                    self._start_keeper(lock, tried := program)
            time.sleep(0.005)
        last_line = self._logged().strip().rpartition("\n")[2]
        raise NearflowError(f"the embedded Redis did not start: {last_line} (see {self._log})")

    def refuse_full_disk(self) -> None:
        """The server exits when it cannot write its log of commands, and may have no room to say why."""
        if shutil.disk_usage(self.folder).free < _FULL_BYTES and not self._listens():
            raise NearflowError(
                f"the embedded Redis has stopped, and the disk that holds {self.folder} is full; "
                "make room there, and a rerun resumes"
            )

    def close(self) -> None:
        """Let go and, as the last user, wait until the server has stopped."""
        os.close(self._hold)
        deadline = time.monotonic() + _STOP_SECONDS
        with contextlib.suppress(FileNotFoundError):
            while not self._is_free("keeper.lock", fcntl.LOCK_EX) and time.monotonic() < deadline:
                if not self._is_free("users.lock", fcntl.LOCK_EX) and self._is_free("users.lock", fcntl.LOCK_SH):
                    return
                time.sleep(0.002)

    def _next_program(self) -> str:
        """A Redis that was installed after the folder was made may turn out too old to read it."""
        if self._program and "Can't handle RDB format" in self._logged():
            self._program = fetched_server()
        self._program = self._program or redis_server()
        return self._program

    def _start_keeper(self, lock: int, program: str) -> None:
        settings = [word for name, value in _SETTINGS.items() for word in (f"--{name}", value)]
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")), program, *settings]
        with open(self._log, "wb") as log:
            # A session of its own, so that Ctrl-C in one user's terminal does not reach it.
            keeper = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
                umask=0o077,
            )
        threading.Thread(target=keeper.wait, daemon=True).start()

    def _logged(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def _open(self, name: str) -> int:
        return os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o600)

    @contextlib.contextmanager
    def _lock_if_free(self, name: str, kind: int) -> Iterator[int | None]:
        lock = self._open(name)
        try:
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
                free = True
            except BlockingIOError:
                free = False
            yield lock if free else None
        finally:
            os.close(lock)

    def _is_free(self, name: str, kind: int) -> bool:
        with self._lock_if_free(name, kind) as lock:
            return lock is not None


def _short(folder: Path) -> Path:
    """A path to the folder that is short enough for a socket's address: its own, or a link in a private place."""
    if len(bytes(folder / "redis.sock")) <= _SOCKET_PATH_BYTES:
        return folder
    temporary = tempfile.gettempdir()
    links = Path(temporary if len(os.fsencode(temporary)) < 50 else "/tmp") / f"nearflow-{os.getuid()}"
    links.mkdir(mode=0o700, exist_ok=True)
    found = links.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise NearflowError(f"{links} is not a private folder of yours; remove it, or use a shorter --data-dir")
    link = links / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link
