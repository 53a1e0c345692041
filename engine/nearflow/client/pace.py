"""How much a bulk sender puts in a letter.

Large letters load fastest, but a lookup waits for those ahead of it. A sender can tell that it has company, since
others' events leave gaps in the seqs of its replies; while it does, it cuts its letters small.
"""

import time
from collections.abc import Iterator

import msgspec

from nearflow.client import letters
from nearflow.client.mailbox import Letter
from nearflow.formats.reader import sliced

# How many letters a sender leaves unanswered: one being processed while another is being committed.
AHEAD = 2
_SHARED = letters.Size(events=128, bytes=2**16)
_SHARED_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.01  # It starts small, for long enough to see a few replies.


class _Reply(msgspec.Struct, gc=False):
    first_seq: int


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Pace:
    def __init__(self) -> None:
        self._shared_until = time.monotonic() + _FIRST_LOOK_SECONDS
        self._next_seq: int | None = None

    def cut(self, letter: Letter) -> Iterator[Letter]:
        """Small pieces while there is company, then the rest at once."""
        pieces, sent, count = letters.cut(letter, _SHARED), 0, len(letter.part)
        while count - sent > 1 and time.monotonic() < self._shared_until:
            piece = next(pieces)
            sent += len(piece.part)
            yield piece
        if sent < count:
            yield letter._replace(part=sliced(letter.part, sent, count)) if sent else letter

    def note(self, reply: bytes, events: int) -> None:
        """Call this with each reply, in order, and the number of events that it answers."""
        first_seq = _decode_reply(reply).first_seq
        if self._next_seq not in (None, first_seq):
            self._shared_until = time.monotonic() + _SHARED_SECONDS
        self._next_seq = first_seq + events
