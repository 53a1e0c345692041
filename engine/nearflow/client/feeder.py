"""Feeds a collection whether or not an engine is running."""

import math

import msgspec

from nearflow.client import letters
from nearflow.client.courier import Courier
from nearflow.client.mailbox import Letter
from nearflow.client.presence import Presence
from nearflow.client.sizing import AHEAD
from nearflow.errors import NearflowError
from nearflow.store import inbox
from nearflow.store.connection import Connection

_REDIS_SECONDS = 60


class _Output(msgspec.Struct, gc=False):
    error: str | None = None


class _Reply(msgspec.Struct):
    outputs: list[_Output]


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Feeder:
    """With an engine, it stays only a little ahead, so that lookups do not queue behind it. With none, it enqueues."""

    def __init__(self, connection: Connection, *, counts_all: bool) -> None:
        self.sent = 0
        self.rejected = 0  # Of those whose replies were read: all of them only with `counts_all`, after `wait`.
        self.first_error: str | None = None
        self._connection = connection
        self._counts_all = counts_all
        self._presence = Presence(connection)
        self._courier = Courier(connection, self._presence)
        self._room: float | None = None

    @property
    def live(self) -> bool:
        return self._presence.known or self._presence.appears(0)

    def add(self, letter: Letter) -> None:
        is_answered = self._counts_all or self.live
        for piece in self._courier.sizer.cut(letter) if is_answered else letters.bounded(letter):
            self._add(piece)

    def wait(self) -> None:
        """Until every event is committed. Raises `NoEngine` if none turns up."""
        while self._courier.unanswered:
            if not self._carry(collect=True):
                self._presence.check()

    def close(self) -> None:
        self._courier.close()

    def _add(self, letter: Letter) -> None:
        live = self.live
        while live and self._courier.unanswered >= AHEAD:
            self._carry(collect=True)
            live = self.live
        if not live:
            self._reserve(sum(map(len, inbox.pack(letter.part, letter.names))))
        self._courier.post(letter._replace(answered=live or self._counts_all))
        self._carry(collect=False)
        self.sent += len(letter.part)

    def _carry(self, *, collect: bool) -> bool:
        replies = self._courier.carry(_REDIS_SECONDS, collect=collect)
        if replies is None:
            raise NearflowError(f"{self._connection.shown} has stopped answering, after {self.sent:,} events")
        errors = [each.error for reply in replies for each in _decode_reply(reply).outputs if each.error]
        self.rejected += len(errors)
        self.first_error = self.first_error or next(iter(errors), None)
        return bool(replies)

    def _reserve(self, size: int) -> None:
        """Queue at most half of the free memory: the engine needs room to store the items before it drops the queue."""
        if self._room is None:
            memory = self._connection.node(self._connection.keys.events).info("memory")
            limit = memory.get("maxmemory") or memory.get("total_system_memory") or math.inf
            self._room = (limit - memory["used_memory"]) / 2
        self._room -= size
        if self._room < 0:
            raise NearflowError(
                f"{self._connection.shown} has no memory for more than the {self.sent:,} events now queued; "
                "start an engine with `nearflow run`, which takes them as they come"
            )
