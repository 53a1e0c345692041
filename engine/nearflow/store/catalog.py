"""The collections on a server: finding one, and dropping it."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from nearflow.errors import NearflowError
from nearflow.options import Options
from nearflow.store.connection import Connection, connect, named_url
from nearflow.store.keys import Keys


class NoSuchCollection(NearflowError):
    pass


@contextlib.contextmanager
def existing(options: Options) -> Iterator[Connection]:
    """A connection for a command that only looks or deletes, so that it never makes a data folder."""
    missing = f"there is no collection {options.name!r} in"
    if not named_url(options) and not Path(options.data_dir).expanduser().is_dir():
        raise NoSuchCollection(f"{missing} {options.data_dir}, which does not exist; `nearflow run` makes both")
    with connect(options) as connection:
        if not connection.client.exists(connection.keys.control, connection.keys.events) and not any(_keys(connection)):
            others = ", ".join(_names(connection)[:20])
            hint = f"choose one with --name: {others}" if others else "`nearflow run` makes one"
            raise NoSuchCollection(f"{missing} {connection.shown}; {hint}")
        yield connection


def drop(connection: Connection) -> None:
    """Delete every key. The checkpoint goes first: a drop that is cut short leaves nothing that looks whole."""
    _refuse_live(connection)
    keys = connection.keys
    connection.client.unlink(keys.control, keys.state, keys.pending, keys.events)
    with connection.client.pipeline(transaction=False) as pipeline:
        for key in _keys(connection):
            pipeline.unlink(key)
        pipeline.execute()


def _refuse_live(connection: Connection) -> None:
    """A killed engine's last beat lingers, so wait until it either changes or lapses."""
    first = connection.client.get(connection.keys.engine)
    while beat := connection.client.get(connection.keys.engine):
        if beat != first:
            raise NearflowError(f"an engine is running on collection {connection.keys.name!r}; stop it first")
        time.sleep(0.1)


def _keys(connection: Connection) -> Iterator[bytes]:
    return connection.client.scan_iter(connection.keys.pattern, count=10_000)


def _names(connection: Connection) -> list[str]:
    controls = connection.client.scan_iter(Keys("*").control, count=10_000)
    return sorted({key.decode().partition("{")[2].partition("}")[0] for key in controls})
