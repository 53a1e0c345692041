"""`nearflow drop`."""

import sys
from argparse import Namespace

from nearflow.options import Options
from nearflow.store import catalog


def main(arguments: Namespace, options: Options) -> int:
    try:
        with catalog.existing(options) as connection:
            catalog.drop(connection)
    except catalog.NoSuchCollection as missing:
        print(f"Nothing to drop: {missing}.", file=sys.stderr)
    else:
        print(f"Dropped collection {options.name!r} from {connection.shown}.", file=sys.stderr)
    return 0
