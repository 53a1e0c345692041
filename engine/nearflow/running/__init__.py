"""A durable run: the dataflow between a resumed input and the commit protocol."""

import contextlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from nearflow.answers import Answered
from nearflow.dataflow import execute, trust
from nearflow.options import Options
from nearflow.running.origin import Origin
from nearflow.running.session import Session
from nearflow.store.connection import connect

__all__ = ["Display", "run"]


class Display(Protocol):
    """What a run shows of itself. `add` hears each chunk once it is committed."""

    @property
    def exit_status(self) -> int: ...

    def add(self, answered: Answered, /) -> None: ...


def run(
    options: Options,
    input: str | None,
    display: Callable[[Callable[[], float | None], Options], AbstractContextManager[Display]],
    stop: threading.Event,
    say: Callable[[str], None] = lambda note: None,
) -> int:
    """Run until the input ends or `stop` is set, and return the display's exit status.

    `display` is given a function for the share of the input read, and the options with those remembered filled in.
    `say` hears a few lines on where the run starts.
    """
    origin = Origin.of(input, options)
    trust.secret(shared=bool(options.peers))  # A command that is refused must not take the collection over.
    with connect(options) as connection, contextlib.ExitStack() as stack:
        session = Session(connection, options, origin, stop, stack)
        for note in session.notes:
            say(note)
        with display(session.progress, session.options) as shown:

            def deliver(group: list[Answered]) -> None:
                session.commit(group)
                for answered in group:
                    shown.add(answered)

            execute(session.options, session, deliver, durable=True, stop=stop)
        return shown.exit_status
