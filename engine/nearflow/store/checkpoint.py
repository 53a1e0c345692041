"""What the last commit left in a collection's own slot."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from nearflow.answers import Standing
from nearflow.errors import NearflowError
from nearflow.store.connection import Connection
from nearflow.store.keys import FORMAT, cursor_field

# A script, since a full server refuses even a transaction that only reads.
_READ = """#!lua flags=no-writes
return {redis.call('HGETALL', KEYS[1]), ARGV[1] == '1' and redis.call('HGETALL', KEYS[2]) or {}}
"""
_PART_BYTES = 8 * 2**20
_decode_standing = msgspec.msgpack.Decoder(Standing).decode


@dataclass(frozen=True)
class Checkpoint:
    """The `control` and `pending` hashes at one moment. Both are empty for a collection that does not exist."""

    control: Mapping[str, bytes]
    pending: Mapping[str, bytes]

    @classmethod
    def read(cls, connection: Connection, *, pending: bool = True) -> "Checkpoint":
        keys = connection.keys
        hashes = connection.node(keys.control).eval(_READ, 2, keys.control, keys.pending, int(pending))
        checkpoint = cls(_fields(hashes[0]), _joined(_fields(hashes[1])))
        if checkpoint.control and (found := checkpoint.control.get("format", b"unknown").decode()) != str(FORMAT):
            raise NearflowError(
                f"collection {keys.name!r} is stored in format {found}, and this release reads format {FORMAT}; "
                "use the release that wrote it, or export it there and load it here with --reference"
            )
        return checkpoint

    @property
    def exists(self) -> bool:
        return "commit" in self.control

    @property
    def commit(self) -> bytes:
        """The id of the last commit; empty before the first."""
        return self.control.get("commit", b"")

    @property
    def standing(self) -> Standing:
        return _decode_standing(self.control["standing"]) if "standing" in self.control else Standing()

    @property
    def options(self) -> dict[str, Any]:
        """The remembered options that do not belong to one input."""
        return msgspec.json.decode(self.control.get("options", b"{}"), type=dict[str, Any])

    def cursor(self, source: str) -> bytes | None:
        return self.control.get(cursor_field(source))


def lost_writes(connection: Connection, what: str) -> NearflowError:
    return NearflowError(
        f"{connection.shown} has lost writes of collection {connection.keys.name!r}, as after a failover or a restart "
        f"without appendonly: {what}. Restore the server's data, or `nearflow drop` the collection and load it again"
    )


def in_parts(pending: Mapping[str, bytes]) -> dict[str, bytes]:
    """How *pending* is stored: a long value goes on in `NAME+1`, `NAME+2` and so on. Lua is slow to build one whole."""
    return {
        f"{name}+{number}" if number else name: value[start : start + _PART_BYTES]
        for name, value in pending.items()
        for number, start in enumerate(range(0, len(value), _PART_BYTES))
    }


def _joined(parts: Mapping[str, bytes]) -> dict[str, bytes]:
    counts = Counter(field.partition("+")[0] for field in parts)
    return {
        name: b"".join([parts[name], *(parts[f"{name}+{number}"] for number in range(1, count))])
        for name, count in counts.items()
    }


def _fields(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
