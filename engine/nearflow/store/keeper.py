"""The process that keeps the embedded server running for as long as it has users.

It runs as a script in the data folder, with the server's command line as its arguments, and needs only the standard
library. Every user holds a shared lock on `users.lock`, which the kernel releases however that user ends. Once the
keeper gets the exclusive lock, it stops the server; a newcomer waits on that lock until the keeper has gone.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 30


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _shut_down() -> None:
    """Stop the folder's server, if one listens. It would see a signal only at its next 100 ms tick."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(_STOP_SECONDS)
        server.connect("redis.sock")
        server.sendall(b"SHUTDOWN\r\n")
        server.recv(1)


def _claim_data() -> int:
    """Lock the data files. The server inherits the lock, so two can never write them at once."""
    _shut_down()  # An orphan.
    lock = os.open("server.lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def _watch(server: "subprocess.Popen[bytes]", wake: threading.Event) -> None:
    server.wait()
    wake.set()


def keep(command: list[str]) -> None:
    unused, wake = threading.Event(), threading.Event()

    def wait_for_last_user() -> None:
        fcntl.flock(os.open("users.lock", os.O_RDWR), fcntl.LOCK_EX)
        unused.set()
        wake.set()

    threading.Thread(target=wait_for_last_user, daemon=True).start()
    while True:
        lock = _claim_data()
        wake.clear()
        if unused.is_set():
            return
        server = subprocess.Popen(command, pass_fds=[lock], preexec_fn=_end_with_parent)
        os.close(lock)
        threading.Thread(target=_watch, args=(server, wake), daemon=True).start()
        wake.wait()
        _shut_down()
        server.terminate()
        try:
            status = server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()
            return
        # A server that gave up by itself would do so again. Its users show the reason from its log.
        if status not in (0, -signal.SIGKILL):
            return


if __name__ == "__main__":
    keep(sys.argv[1:])
