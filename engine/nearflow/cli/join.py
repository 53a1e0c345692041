"""`nearflow join`: work for a leader on another host."""

import os
from argparse import Namespace

from nearflow.dataflow.execution import join
from nearflow.options import Options


def main(arguments: Namespace, options: Options) -> int:
    # Bytewax prints its progress in connecting there, and this command has no output of its own.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    join(arguments.leader, arguments.port)
    return 0
