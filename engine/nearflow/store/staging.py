"""A commit that Redis will not take as one MULTI: its commands go up in pieces, and one script then runs them all.

Redis closes a connection that sends it too much at once, and when it is full it refuses every MULTI, even one that
would free memory. Neither applies to a script that reads its commands from a key.
"""

import secrets
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from nearflow.store.keys import Keys
from nearflow.store.wire import Command, Wire

# Half of the least that `proto-max-bulk-len` and `client-query-buffer-limit` can be.
_PIECE_BYTES = 2**19
_WORDS = 2000  # Lua's `unpack` fails near 8,000.
_COUNT = struct.Struct("<Q").pack

_STAGE = "\nredis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"
# KEYS: control, exporting, staged, and one that never exists, so that a Cluster refuses the whole script while the
# slot is moving. ARGV: the fence, the last commit, whether an export is under way, the pieces' name and their count.
_RUN = """#!lua flags=allow-oom
local stored = redis.call('HMGET', KEYS[1], 'fence', 'commit')
if stored[1] ~= ARGV[1] or (stored[2] or '') ~= ARGV[2] or redis.call('EXISTS', KEYS[2]) ~= tonumber(ARGV[3]) then
  redis.call('DEL', KEYS[3])
  return
end
local pieces, read, piece, at = tonumber(ARGV[5]), 0, '', 1
for n = 1, pieces do
  if redis.call('HEXISTS', KEYS[3], ARGV[4] .. n) == 0 then return end
end
local function take(size)
  local parts = {}
  while at + size > #piece + 1 do
    parts[#parts + 1], size, read = piece:sub(at), size - (#piece + 1 - at), read + 1
    piece, at = redis.call('HGET', KEYS[3], ARGV[4] .. read), 1
    redis.call('HDEL', KEYS[3], ARGV[4] .. read)
  end
  parts[#parts + 1], at = piece:sub(at, at + size - 1), at + size
  return table.concat(parts)
end
local function count() return (struct.unpack('<I8', take(8))) end
local faults = {}
while read < pieces or at <= #piece do
  local words = {}
  for i = 1, count() do words[i] = take(count()) end
  local reply = redis.pcall(unpack(words))
  if type(reply) == 'table' and reply.err then faults[1] = reply end
end
return faults
"""


def run(wire: Wire, keys: Keys, guard: Command, commands: Iterable[Command], *, when_full: bool) -> list[Any] | None:
    """Like EXEC, it gives None if nothing ran, and else a list that holds any command's error."""
    stage, name, count = ("#!lua flags=allow-oom" if when_full else "#!lua") + _STAGE, secrets.token_hex(8), 0
    wire.call([("DEL", keys.staged)])
    for count, piece in enumerate(_pieces(commands), 1):
        wire.call([("EVAL", stage, 1, keys.staged, f"{name}{count}", piece)])
    declared = (keys.control, keys.exporting, keys.staged, keys.of("absent"))
    faults: list[Any] | None = wire.call([("EVAL", _RUN, len(declared), *declared, *guard, name, count)])[0]
    return faults


def _pieces(commands: Iterable[Command]) -> Iterator[bytes]:
    """Each command's count of words, then each word after its length."""
    held = bytearray()
    for command in _for_lua(commands):
        held += _COUNT(len(command))
        for word in command:
            data = word if isinstance(word, bytes) else str(word).encode()
            held += _COUNT(len(data))
            held += data
            while len(held) > _PIECE_BYTES:
                yield bytes(held[:_PIECE_BYTES])
                del held[:_PIECE_BYTES]
    yield bytes(held)


def _for_lua(commands: Iterable[Command]) -> Iterator[Command]:
    """A script cannot run another. Only trimming is one, and the heartbeat makes up for it."""
    for command in commands:
        if command[0] in ("HSET", "HDEL"):
            yield from (command[:2] + command[at : at + _WORDS] for at in range(2, len(command), _WORDS))
        elif command[0] != "EVAL":
            yield command
