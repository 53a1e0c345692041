"""`nearflow send`: feed a file of events to a collection's Redis stream."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from nearflow.chunks import Part, Unreadable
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
    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None if source.progress() is None else 1)
        for part in _parts(source):
            unreadable += sum(isinstance(record, Unreadable) for record in part.records or ())
            for letter in letters.of_part(dataclasses.replace(part, op=part.op or op), names):
                feeder.add(letter)
            bar.update(task, completed=source.progress() or 0, description=f"{feeder.sent:,} events sent")
    return unreadable


def _parts(source: FileSource) -> Iterator[Part]:
    while True:
        if (chunk := source.read(letters.EVENTS, _WAIT_SECONDS)) is not None:
            yield from chunk.parts
            if chunk.end:
                return


def _summary(feeder: Feeder, rejected: int, waited: bool, seconds: float) -> str:
    text = f"{feeder.sent:,} events {'committed' if waited else 'sent'} in {seconds:.1f} s"
    if rejected:
        text += f", {'' if waited else 'at least '}{rejected:,} rejected (see `nearflow tail --emit rejected`)"
    if feeder.first_error:
        text += f". The first rejection: {feeder.first_error!r}"
    if not waited and not feeder.live:
        text += ". No engine is running: they wait in the stream for `nearflow run`"
    return text + "."
