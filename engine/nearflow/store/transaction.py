"""The atomic step of a commit: one MULTI, which runs only if this engine's last commit is still the collection's last.

The guard is a WATCH on the control hash. It is set, and the hash read, in the same round trip as the commit before,
so a commit costs one round trip and one fsync, and its bytes never pass through Lua. `staging` takes the commits that
Redis refuses in this form.
"""

from collections.abc import Callable, Sequence
from typing import Any

import redis

from nearflow.errors import NearflowError
from nearflow.store import staging
from nearflow.store.checkpoint import lost_writes
from nearflow.store.fence import Fence
from nearflow.store.keys import STREAMS
from nearflow.store.wire import Command, Wire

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
        self._cut: bytes | None = None  # The last commit whose MULTI ended with the connection.

    def run(self, commit: bytes, build: Build) -> None:
        """A connection that ends is all that Redis shows of a MULTI past its limits, so the next try is staged."""
        if commit == self._cut:
            return self._until_stored(commit, lambda wire: self._staged(wire, build, when_full=False))
        try:
            return self._until_stored(commit, lambda wire: self._multi(wire, build))
        except (redis.ConnectionError, redis.TimeoutError):
            self._cut = commit
            raise

    def squeeze(self, commit: bytes, build: Build) -> None:
        """Like `run`, past the server's `maxmemory`."""
        self._until_stored(commit, lambda wire: self._staged(wire, build, when_full=True))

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

    def _multi(self, wire: Wire, build: Build) -> None:
        commands = [("MULTI",), *build(self._exporting), ("EXEC",), *self._arm]
        results, _, self._stored, exporting = wire.call(commands)[-4:]
        self._exporting = bool(exporting)
        if results is None:
            self._watch(wire)
        self._check(results)

    def _staged(self, wire: Wire, build: Build, *, when_full: bool) -> None:
        keys, guard = self._connection.keys, (self._fence.value, self.last, int(self._exporting))
        try:
            self._check(staging.run(wire, keys, guard, build(self._exporting), when_full=when_full))
        except redis.OutOfMemoryError:
            wire.call([("DEL", keys.staged)])
            raise
        self._watch(wire)

    def _check(self, results: list[Any] | None) -> None:
        if results and not {int, bytes, type(None)}.issuperset(map(type, results)):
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
