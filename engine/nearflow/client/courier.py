"""Carries letters to the engine and its replies back, for one thread at a time."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from nearflow.client.mailbox import Letter, Mailbox
from nearflow.client.presence import RETRY_SECONDS, Presence
from nearflow.client.sizing import AHEAD, Sizer
from nearflow.store.connection import FAULTS, PASSING, Connection
from nearflow.store.line import Line
from nearflow.store.wire import Command


class Courier:
    """A letter and the read of its reply go out in one write. After a lost connection, both go out again."""

    def __init__(self, connection: Connection, presence: Presence) -> None:
        self._connection = connection
        self._presence = presence
        self._line = Line(connection)
        self._mailbox = Mailbox(connection.keys)
        self._unsent: deque[Command] = deque()  # Until Redis has acknowledged them.
        self._awaited: dict[int, int] = {}  # By number, how many events the letter holds.
        self.sizer = Sizer()

    @property
    def unanswered(self) -> int:
        return len(self._awaited)

    def exchange(self, letters: Iterable[Letter], timeout: float) -> Iterator[bytes]:
        """The reply to each letter, in order. `timeout` bounds each wait."""
        self._unsent.clear()
        self._awaited.clear()
        self._presence.require(timeout)
        self.sizer.begin()
        for letter in chain.from_iterable(map(self.sizer.cut, letters)):
            self.post(letter)
            while self.unanswered >= AHEAD:
                yield from self._demand(timeout)
        while self.unanswered:
            yield from self._demand(timeout)

    def post(self, letter: Letter) -> None:
        """Queue a letter for the next `carry`."""
        number, command = self._mailbox.post(letter)
        self._unsent.append(command)
        if letter.answered:
            self._awaited[number] = len(letter.part)

    def carry(self, timeout: float, *, collect: bool = True) -> list[bytes] | None:
        """Send what is queued and, with `collect`, return the next replies: none, if a short wait brings none.

        None means that Redis did not answer in time.
        """
        deadline = time.monotonic() + timeout
        with self._connection.explained():
            while True:
                try:
                    return self._round_trip(deadline, collect)
                except BaseException as fault:
                    self._line.close()
                    if not isinstance(fault, PASSING) or time.monotonic() >= deadline:
                        raise
                time.sleep(RETRY_SECONDS)
                self._connection.revive()

    def close(self) -> None:
        self._line.close()
        with contextlib.suppress(*FAULTS):
            self._connection.client.delete(*self._mailbox.owned_keys())

    def _demand(self, timeout: float) -> list[bytes]:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            if replies := self.carry(left):
                return replies
            if replies is not None:
                self._presence.check()
        raise self._presence.silence(timeout)

    def _round_trip(self, deadline: float, collect: bool) -> list[bytes] | None:
        self._unsent += self._mailbox.tidy()
        self._line.send([*self._unsent, self._mailbox.collect()] if collect else [*self._unsent])
        while self._unsent or collect:
            if not self._line.ready(deadline - time.monotonic()):
                self._line.close()
                return None
            reply = self._line.receive()
            if not self._unsent:
                return self._new(self._mailbox.opened(reply))
            self._unsent.popleft()
        return []

    def _new(self, replies: list[tuple[int, bytes]]) -> list[bytes]:
        new = []
        for number, text in replies:
            if number in self._awaited:
                self.sizer.note(text, self._awaited.pop(number))
                self._presence.seen()
                new.append(text)
        return new
