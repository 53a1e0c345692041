"""The atomic step of a commit: one MULTI, which runs only if this engine's last commit is still the collection's last.

The guard is a WATCH on the control hash. It is set, and the hash read, in the same round trip as the commit before,
so a commit costs one round trip and one fsync, and its bytes never pass through Lua.
"""

from collections.abc import Callable, Sequence
from typing import Any

import redis

from nearflow.errors import NearflowError
from nearflow.store.checkpoint import lost_writes
from nearflow.store.fence import Fence
from nearflow.store.keys import STREAMS
from nearflow.store.wire import Command, Wire

# A full server refuses every MULTI, even one that would free memory. This runs the same commands under the same guard.
# ARGV: the fence, the last commit, then each command after its length.
_SQUEEZE = """#!lua flags=allow-oom
local stored = redis.call('HMGET', KEYS[1], 'fence', 'commit')
if stored[1] ~= ARGV[1] or (stored[2] or '') ~= ARGV[2] or redis.call('EXISTS', KEYS[2]) ~= tonumber(ARGV[3]) then
  return
end
local at = 4
while at <= #ARGV do
  local last = at + ARGV[at]
  if ARGV[at + 1] == 'HSET' or ARGV[at + 1] == 'HDEL' then
    for i = at + 3, last, 2000 do
      redis.call(ARGV[at + 1], ARGV[at + 2], unpack(ARGV, i, math.min(i + 1999, last)))
    end
  else
    redis.call(unpack(ARGV, at + 1, last))
  end
  at = last + 1
end
"""

# Gives a commit's commands, by whether an export is under way.
Build = Callable[[bool], Sequence[Command]]


class Transactions:
    """One engine's commits, in order. After a fault, call again with the same commit: it happens once."""

    def __init__(self, fence: Fence, last: bytes) -> None:
        self.last = last
        self._fence, self._connection = fence, fence.connection
        keys = self._connection.keys
        self._types = dict.fromkeys(map(keys.of, STREAMS), b"stream") | {keys.state: b"hash", keys.pending: b"hash"}
        self._arm: list[Command] = [
            ("WATCH", keys.control, keys.exporting, *self._types),
            ("HMGET", keys.control, "fence", "commit"),
            ("EXISTS", keys.exporting),
        ]
        self._wire: Wire | None = None
        self._stored: list[Any] = []
        self._exporting = False

    def run(self, commit: bytes, build: Build) -> None:
        self._until_stored(commit, lambda wire: self._multi(wire, build(self._exporting)))

    def squeeze(self, commit: bytes, build: Build) -> None:
        """Like `run`, past the server's `maxmemory`. Scripts among the commands are left out."""

        def script(wire: Wire) -> None:
            keys = self._connection.keys
            words = [word for each in build(self._exporting) if each[0] != "EVAL" for word in (len(each), *each)]
            guard = (self._fence.value, self.last, int(self._exporting))
            wire.call([("EVAL", _SQUEEZE, 2, keys.control, keys.exporting, *guard, *words)])
            self._watch(wire)

        self._until_stored(commit, script)

    def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.close()

    def _until_stored(self, commit: bytes, attempt: Callable[[Wire], None]) -> None:
        try:
            if self._wire is None:
                self._wire = Wire(self._connection.node(self._connection.keys.control), bulk=True)
                self._watch(self._wire)
            while not self._holds(commit):
                attempt(self._wire)
        except BaseException:
            self.close()
            raise
        self.last = commit

    def _holds(self, commit: bytes) -> bool:
        fence, last = self._stored
        self._fence.check(fence)
        if (last or b"") not in (commit, self.last):
            raise lost_writes(self._connection, "a commit that it had confirmed is missing")
        return bool(last == commit)

    def _multi(self, wire: Wire, commands: Sequence[Command]) -> None:
        *_, results, _, self._stored, exporting = wire.call([("MULTI",), *commands, ("EXEC",), *self._arm])
        self._exporting = bool(exporting)
        if results is None:
            self._watch(wire)
        elif not {int, bytes, type(None)}.issuperset(map(type, results)):
            fault = next(each for each in results if isinstance(each, redis.RedisError))
            raise NearflowError(f"{self._connection.shown} ran only part of a commit: {fault}")

    def _watch(self, wire: Wire) -> None:
        """Set the guard, and check the keys' types: Redis does not roll back a transaction that fails halfway."""
        _, _, self._stored, exporting, *types = wire.call(
            [("UNWATCH",), *self._arm, *[("TYPE", key) for key in self._types]]
        )
        self._exporting = bool(exporting)
        for (key, wanted), found in zip(self._types.items(), types, strict=True):
            if found not in (wanted, b"none"):
                raise NearflowError(
                    f"the key {key} is a {found.decode()}, not a {wanted.decode()}; delete or rename it"
                )
