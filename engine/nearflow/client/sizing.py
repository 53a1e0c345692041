"""How much a bulk sender puts in a letter.

Large letters load fastest, but a lookup waits for those ahead of it. A sender can tell that it has company, since
others' events leave gaps in the seqs of its replies; while it does, it cuts its letters small. It also keeps their
replies, whose size it cannot foresee, far below the engine's limit.
"""

import math
import time
from collections.abc import Iterator

import msgspec

from nearflow.client import letters
from nearflow.client.mailbox import Letter

# How many letters a sender leaves unanswered: one being processed while another is being committed.
AHEAD = 2
# So few events fit a reply at any k.
_SHARED = letters.Size(events=128, bytes=2**16)
_SHARED_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.01  # It starts small, for long enough to see a few replies.
_REPLY_BYTES = 2**22


class _Reply(msgspec.Struct, gc=False):
    first_seq: int


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Sizer:
    def __init__(self) -> None:
        self._noted_at = -math.inf
        self.begin()

    def begin(self) -> None:
        """A new call's replies may be of any size. What is known of company holds, unless there was a pause."""
        self._fitting = _SHARED.events  # How many events make a reply of `_REPLY_BYTES`.
        if (now := time.monotonic()) - self._noted_at > _SHARED_SECONDS:
            self._shared_until = now + _FIRST_LOOK_SECONDS
            self._next_seq: int | None = None

    def cut(self, letter: Letter) -> Iterator[Letter]:
        """Each piece is sized when it is asked for."""
        for bounded in letters.bounded(letter):
            if len(letter.part) == 1 or self._most() == letters.LARGEST:
                yield bounded
            else:
                yield from letters.cut(bounded, self._most)

    def note(self, reply: bytes, events: int) -> None:
        """Call this with each reply, in order, and the number of events that it answers."""
        first_seq, self._noted_at = _decode_reply(reply).first_seq, time.monotonic()
        if self._next_seq not in (None, first_seq):
            self._shared_until = self._noted_at + _SHARED_SECONDS
        self._next_seq = first_seq + events
        self._fitting = max(1, events * _REPLY_BYTES // len(reply))

    def _most(self) -> letters.Size:
        most = _SHARED if time.monotonic() < self._shared_until else letters.LARGEST
        return letters.Size(min(most.events, self._fitting), most.bytes)
