"""How much a bulk sender puts in a letter.

Large letters load fastest, but a lookup waits for those ahead of it. A sender can tell that it has company, since
others' events leave gaps in the seqs of its replies; while it does, it cuts its letters small.
"""

import time
from collections.abc import Iterable

import msgspec

from nearflow.client import letters
from nearflow.client.mailbox import Letter

# How many letters a sender leaves unanswered: one being processed while another is being committed.
AHEAD = 2
_SHARED = letters.Size(events=128, bytes=2**16)
_SHARED_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.05


class _Reply(msgspec.Struct, gc=False):
    first_seq: int


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Pace:
    def __init__(self) -> None:
        self._shared_until = time.monotonic() + _FIRST_LOOK_SECONDS
        self._next_seq: int | None = None

    def cut(self, letter: Letter) -> Iterable[Letter]:
        if len(letter.part) == 1 or time.monotonic() > self._shared_until:
            return [letter]
        return letters.cut(letter, _SHARED)

    def note(self, reply: bytes, events: int) -> None:
        """Call this with each reply, in order, and the number of events that it answers."""
        first_seq = _decode_reply(reply).first_seq
        if self._next_seq not in (None, first_seq):
            self._shared_until = time.monotonic() + _SHARED_SECONDS
        self._next_seq = first_seq + events
