"""What standard error shows of a job: a bar while it runs, on a terminal, and a summary at the end."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from nearflow.answers import Answered
from nearflow.cli.summary import Summary
from nearflow.index.machine.compiling import announcing
from nearflow.options import Options

if TYPE_CHECKING:
    from nearflow.cli.bar import Bar

_QUICK = 0.5  # A job shorter than this shows no bar.


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Progress:
    """`share_done` gives how much of the input has been read, from 0 to 1, or None where that is unknown.

    A `live` job has no end of its own, so it has not failed if it is stopped having seen only bad events.
    """

    def __init__(self, share_done: Callable[[], float | None], options: Options, *, live: bool = False) -> None:
        self._share_done, self._live, self._summary = share_done, live, Summary(options)
        self._began = time.monotonic()
        self._stack = ExitStack()
        self._bar: Bar | None = None
        # Outputs that scroll by on the same terminal show progress well enough, and a bar would tear them.
        self._wants_bar = sys.stderr.isatty() and (live or options.output is not None or not sys.stdout.isatty())

    def __enter__(self) -> Self:
        self._stack.enter_context(announcing(lambda: _say("compiling kernels for this CPU; later runs reuse them")))
        return self

    def add(self, answered: Answered) -> None:
        self._summary.add(answered)
        if self._wants_bar and time.monotonic() - self._began > _QUICK:
            from nearflow.cli.bar import Bar

            self._bar = self._bar or self._stack.enter_context(Bar())
            self._bar.show(self._summary.events, self._share_done())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if kind is None or self._summary.events:
            _say("\n".join(self._summary.lines(time.monotonic() - self._began)))
        if kind is None and (hopeless := self._hopeless()):
            _say(f"error: every event of the {hopeless} was rejected")

    def _hopeless(self) -> str | None:
        if self._summary.all_rejected(reference=True):
            return "reference"
        return "input" if self._summary.all_rejected(reference=False) and not self._live else None

    @property
    def exit_status(self) -> int:
        return 1 if self._hopeless() else 0
