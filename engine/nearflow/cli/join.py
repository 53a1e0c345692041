"""`nearflow join`: work for a leader on another host."""

from argparse import Namespace

from nearflow.dataflow.execution import join
from nearflow.options import Options


def main(arguments: Namespace, options: Options) -> int:
    join(arguments.leader, arguments.port)
    return 0
