"""`nearflow join`: work for a leader on another host."""

import os
import signal
from argparse import Namespace

from nearflow.dataflow.execution import join
from nearflow.errors import UsageError
from nearflow.options import Options


def main(arguments: Namespace, options: Options) -> int:
    if not 0 <= arguments.port < 2**16:
        raise UsageError(f"--port must be from 0 to 65535, not {arguments.port}")
    # A peer holds nothing that must be saved, and Bytewax's threads would crash an orderly exit.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Bytewax prints its progress in connecting there, and this command has no output of its own.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    join(arguments.leader, arguments.port)
    return 0
