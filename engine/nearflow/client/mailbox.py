"""One sender's side of the exchange with the engine: which commands to send and what the replies mean. No I/O."""

import secrets
from typing import Any, NamedTuple

from nearflow.chunks import Part
from nearflow.store import inbox
from nearflow.store.keys import Keys
from nearflow.store.line import entries_of
from nearflow.store.wire import Command

_BLOCK_MILLISECONDS = 500
_TIDY_REPLIES = 256
_TIDY_BYTES = 2**20


class Letter(NamedTuple):
    part: Part
    names: inbox.Names
    writes: bool = True  # If so, a retry must not repeat it.
    answered: bool = True


class Mailbox:
    """Its commands must reach Redis in the order in which `post` made them."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._name = secrets.token_hex(12)
        self._key = keys.reply(self._name)
        self._number = 0
        self._position = b"0-0"
        self._replies_kept = self._bytes_kept = 0

    def post(self, letter: Letter) -> tuple[int, Command]:
        """The letter's number, and a command that adds it to the stream and is safe to repeat."""
        self._number += 1
        packet = inbox.pack(letter.part, letter.names)
        if letter.answered:
            packet = inbox.asking(packet, self._name, self._number)
        if letter.writes:
            return self._number, inbox.add_once(self._keys, packet, self._name, self._number)
        return self._number, inbox.add(self._keys, packet)

    def collect(self) -> Command:
        """A blocking read, whose reply goes to `opened`."""
        return ("XREAD", "BLOCK", _BLOCK_MILLISECONDS, "STREAMS", self._key, self._position)

    def opened(self, reply: Any) -> list[tuple[int, bytes]]:
        """Each reply's number and JSON. A lookup that was sent twice is answered twice."""
        replies = []
        for entry, (_, number, _, text) in entries_of(reply):
            self._position = entry
            self._replies_kept += 1
            self._bytes_kept += len(text)
            replies.append((int(number), text))
        return replies

    def tidy(self) -> list[Command]:
        """Now and then, a command that drops the replies already read."""
        if self._replies_kept < _TIDY_REPLIES and self._bytes_kept < _TIDY_BYTES:
            return []
        self._replies_kept = self._bytes_kept = 0
        return [("XTRIM", self._key, "MINID", self._position)]

    def owned_keys(self) -> tuple[str, str]:
        """They expire by themselves, but a sender that ends cleanly deletes them."""
        return self._key, inbox.sent_key(self._keys, self._name)
