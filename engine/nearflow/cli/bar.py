"""A progress bar on standard error, which shows only on a terminal and leaves no trace."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


class Bar:
    def __init__(self) -> None:
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
        console = Console(stderr=True)
        self._progress = Progress(
            *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
        )
        self._task = self._progress.add_task("", total=None)
        self._first: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def show(self, events: int, share_done: float | None) -> None:
        now = time.monotonic()
        began, before = self._first = self._first or (now, events)
        rate = f", {(events - before) / (now - began):,.0f}/s" if now > began else ""
        total = None if share_done is None else 1
        self._progress.update(self._task, description=f"{events:,} events{rate}", total=total, completed=share_done)

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
