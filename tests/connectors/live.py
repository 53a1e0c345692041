"""A `nearflow run` in a process of its own, for tests that kill it."""

import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def running(*arguments):
    """The process is killed, as by kill -9, on the way out."""
    with subprocess.Popen([sys.executable, "-m", "nearflow", "run", *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(ready, process):
    while not ready():
        assert process.poll() is None, "the engine has stopped"
        time.sleep(0.01)


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
