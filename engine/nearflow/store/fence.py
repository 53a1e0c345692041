"""Which engine may commit: the one that started last."""

import secrets
from dataclasses import dataclass

from nearflow.errors import NearflowError
from nearflow.store.checkpoint import lost_writes
from nearflow.store.connection import Connection
from nearflow.store.keys import FORMAT
from nearflow.store.patience import Patience

_TAKE = """#!lua flags=allow-oom
local fence = redis.call('HGET', KEYS[1], 'fence') or '0 none'
local turn, token = fence:match('(%d+) (%w+)')
if token ~= ARGV[1] then
  fence = (turn + 1) .. ' ' .. ARGV[1]
  redis.call('HSET', KEYS[1], 'format', ARGV[2], 'fence', fence)
  redis.call('UNLINK', KEYS[2])
end
return fence
"""


@dataclass(frozen=True)
class Fence:
    """An engine's turn, counted from 1, and a random token. The turn tells a successor from a server that went back."""

    connection: Connection
    value: bytes

    @classmethod
    def take(cls, patience: Patience) -> "Fence":
        """From now on, no earlier engine can commit. What one had staged is dropped."""
        connection, keys, token = patience.connection, patience.connection.keys, secrets.token_hex(12)
        words = (_TAKE, 2, keys.control, keys.staged, token, FORMAT)
        return cls(connection, patience(lambda: connection.node(keys.control).eval(*words)))

    def check(self, stored: bytes | None) -> None:
        if stored == self.value:
            return
        name = self.connection.keys.name
        if stored is None:
            raise NearflowError(
                f"collection {name!r} is gone from {self.connection.shown}: it was dropped, or the server lost its "
                "data in a restart or a failover. Restore the server's data, or load the collection again"
            )
        if int(stored.split()[0]) < int(self.value.split()[0]):
            raise lost_writes(self.connection, "it has gone back to before this run")
        raise NearflowError(f"a newer engine has taken over collection {name!r}; this one is fenced off, and stops")
