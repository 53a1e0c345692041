"""`nearflow run`."""

import sys
from argparse import Namespace
from functools import partial

from nearflow.cli.progress import Progress
from nearflow.dataflow import stop_on_signals
from nearflow.options import Options
from nearflow.running import run
from nearflow.running.origin import Origin


def main(arguments: Namespace, options: Options) -> int:
    display = partial(Progress, live=Origin.of(arguments.input, options).live)
    with stop_on_signals() as stop:
        return run(options, arguments.input, display, stop, partial(print, file=sys.stderr))
