"""`nearflow tail`: print outputs as they are committed."""

import argparse
import re
import signal
import sys
import threading

from nearflow.errors import UsageError
from nearflow.formats import open_writer
from nearflow.options import Options
from nearflow.store.connection import connect
from nearflow.store.follower import Follower

_WAIT_SECONDS = 0.2


def main(arguments: argparse.Namespace, options: Options) -> int:
    last = _last(arguments)
    if not options.emit:
        raise UsageError("--emit names nothing to print")
    stop = _on_signal()
    with connect(options) as connection, open_writer(None, options) as writer:
        follower = Follower(connection, options.emit, arguments.consumer, last)
        if not arguments.no_follow and not connection.engine_alive():
            print(f"No engine is running on collection {options.name!r}; waiting for outputs.", file=sys.stderr)
        while not stop.is_set():
            if deliveries := follower.read(0 if arguments.no_follow else _WAIT_SECONDS):
                writer.write([each.output for each in deliveries])
                follower.acknowledge(deliveries)
            elif arguments.no_follow:
                break
    return 0


def _on_signal() -> threading.Event:
    """The first signal waits until what was printed is acknowledged; a second ends the process."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop


def _last(arguments: argparse.Namespace) -> int:
    if arguments.last is None:
        return 10
    if arguments.consumer is not None:
        raise UsageError("--last and --consumer cannot be given together: a consumer resumes where it stopped")
    if not re.fullmatch(r"all|[0-9]{1,18}", arguments.last):
        raise UsageError(f"--last must be a whole number or `all`, not {arguments.last!r}")
    return sys.maxsize if arguments.last == "all" else int(arguments.last)
