"""`nearflow send`: feed a file of events to a collection's Redis stream."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from nearflow.chunks import Part, Unreadable
from nearflow.cli.bar import Bar
from nearflow.client import letters
from nearflow.client.feeder import Feeder
from nearflow.connectors.file import FileSource
from nearflow.options import Options
from nearflow.store import inbox
from nearflow.store.connection import connect

_WAIT_SECONDS = 0.5


def main(arguments: argparse.Namespace, options: Options) -> int:
    began = time.monotonic()
    with (
        closing(FileSource(arguments.file, options, resumable=False)) as source,
        connect(options) as connection,
        closing(Feeder(connection, counts_all=arguments.wait)) as feeder,
    ):
        try:
            unreadable = _feed(source, feeder, options)
            if arguments.wait:
                feeder.wait()
        except KeyboardInterrupt:
            print(f"Stopped after sending {feeder.sent:,} events.", file=sys.stderr)
            raise
        rejected = feeder.rejected if arguments.wait else max(feeder.rejected, unreadable)
        print(_summary(feeder, rejected, arguments.wait, time.monotonic() - began), file=sys.stderr)
    return int(0 < feeder.sent == rejected)


def _feed(source: FileSource, feeder: Feeder, options: Options) -> int:
    """Send the whole file, and return how many of its events could not be read."""
    # What the command line does not name is left to the engine's own options.
    names = {role: name for role, name in inbox.names_of(options).items() if f"{role}_field" in options.given}
    op = options.op if "op" in options.given else None
    unreadable = 0
    with Bar() as bar:
        for part in _parts(source):
            unreadable += sum(isinstance(record, Unreadable) for record in part.records or ())
            for letter in letters.of_part(dataclasses.replace(part, op=part.op or op), names):
                feeder.add(letter)
            bar.show(feeder.sent, source.progress())
    return unreadable


def _parts(source: FileSource) -> Iterator[Part]:
    while True:
        if (chunk := source.read(letters.LARGEST.events, _WAIT_SECONDS)) is not None:
            yield from chunk.parts
            if chunk.end:
                return


def _summary(feeder: Feeder, rejected: int, waited: bool, seconds: float) -> str:
    text = f"{feeder.sent:,} event{'s' * (feeder.sent != 1)} {'committed' if waited else 'sent'} in {seconds:.1f} s"
    if rejected:
        text += f", {'' if waited else 'at least '}{rejected:,} rejected (see `nearflow tail --emit rejected`)"
    if feeder.first_error:
        text += f". The first rejection: {feeder.first_error!r}"
    if not waited and not feeder.live:
        text += ". No engine is running: the stream is kept for `nearflow run`"
    return text + "."
