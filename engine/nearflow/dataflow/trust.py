"""Who may be one of a flow's processes. They exchange pickles, so whoever gets in can run code on them all."""

import os
import secrets
import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import TypeAlias

from nearflow.errors import UsageError

SECRET = "NEARFLOW_PEER_SECRET"
_SHORTEST = 16

# One end of a TCP connection: its own HOST:PORT, and the other end's.
End: TypeAlias = tuple[str, str]


def secret(*, shared: bool) -> str:
    """Processes that the leader starts are handed a fresh one. Those started elsewhere must be given it."""
    if not shared:
        return secrets.token_hex(32)
    if len(given := os.environ.get(SECRET, "")) < _SHORTEST:
        raise UsageError(
            f"set {SECRET} to the same {_SHORTEST} or more characters on every host; `openssl rand -hex 32` makes some"
        )
    return given


def proved(line: Connection, secret: str, *, leader: bool) -> bool:
    """Whether both ends know the secret, which is never sent."""
    try:
        for step in (deliver_challenge, answer_challenge) if leader else (answer_challenge, deliver_challenge):
            step(line, os.fsencode(secret))
    except (AuthenticationError, AssertionError, EOFError, OSError):
        return False
    return True


def own_ends(addresses: Collection[str]) -> set[End]:
    """This process's connections to or from these addresses. Bytewax does not show its own."""
    ends = set()
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            blocking, found = os.get_blocking(number), socket.socket(fileno=number)
            try:
                os.set_blocking(number, blocking)  # A default timeout would have changed it.
                if found.family == socket.AF_INET:
                    ends.add(("{}:{}".format(*found.getsockname()), "{}:{}".format(*found.getpeername())))
            finally:
                found.detach()
    return {end for end in ends if any(place in addresses for place in end)}


def all_ours(reports: Iterable[set[End]], processes: int) -> bool:
    """Bytewax takes whoever connects first. No one else did if both ends of every connection are in our processes.

    There is one between each two of them, and a lifeline from each but the leader.
    """
    ends = set[End]().union(*reports)
    return sum((there, here) in ends for here, there in ends) == (processes + 2) * (processes - 1)
