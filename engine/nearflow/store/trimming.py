"""Keeping the streams within `--retain`."""

from typing import Any

from nearflow.store.connection import Connection
from nearflow.store.keys import STREAMS, Keys
from nearflow.store.wire import Command

# One input entry may hold a thousand events, so committed input is bounded in bytes too.
INPUT_BYTES = 16 * 2**20

# KEYS: the control hash, the input stream, the output streams. ARGV: entries to keep, bytes of input to keep.
_TRIM = """#!lua flags=allow-oom
local function padded(id)
  local ms, n = id:match('(%d+)-(%d+)')
  return ('0'):rep(20 - #ms) .. ms .. ('0'):rep(20 - #n) .. n
end
-- Trim to `keep` entries, sparing `spared` and what follows it, and all that a consumer group has yet to acknowledge.
local function trim(key, keep, spared)
  if redis.call('XLEN', key) <= keep then return end
  for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
    local pending = redis.call('XPENDING', key, group[2])
    local id = pending[1] > 0 and pending[2] or group[8]
    if not spared or padded(id) < padded(spared) then spared = id end
  end
  if not spared then return redis.call('XTRIM', key, 'MAXLEN', keep) end
  if keep == 0 then return redis.call('XTRIM', key, 'MINID', spared) end
  -- Whole nodes first, which reads no entry; then what is left of one node.
  redis.call('XTRIM', key, 'MINID', '~', spared, 'LIMIT', redis.call('XLEN', key) - keep)
  local over = redis.call('XLEN', key) - keep
  if over == 0 then return end
  local oldest = redis.call('XRANGE', key, '-', spared, 'COUNT', math.min(over, 1000) + 1)
  if #oldest > 1 then redis.call('XTRIM', key, 'MINID', oldest[#oldest][1]) end
end
local keep, bytes = tonumber(ARGV[1]), tonumber(ARGV[2])
for i = 3, #KEYS do trim(KEYS[i], keep) end
local cursor = redis.call('HGET', KEYS[1], 'cursor:stream')
if not cursor then return end
-- A sample settles it for a long backlog; an exact count walks the whole stream.
local function heavy(samples) return (redis.call('MEMORY', 'USAGE', KEYS[2], 'SAMPLES', samples) or 0) > bytes end
-- Each read of the stream copies its first entry (backlog.py). One of a bulk load would add a millisecond to a lookup.
local function starts_bulky()
  local first = redis.call('XRANGE', KEYS[2], '-', '+', 'COUNT', 1)[1]
  return first and #table.concat(first[2]) > 65536
end
trim(KEYS[2], (heavy(5) or heavy(0) or starts_bulky()) and 0 or keep, cursor:match('%S+'))
"""


def trim(keys: Keys, retain: int, input_bytes: int) -> Command:
    """A command that is safe at any time."""
    streams = [keys.events, *map(keys.of, STREAMS)]
    return ("EVAL", _TRIM, 1 + len(streams), keys.control, *streams, retain, input_bytes)


def trim_now(connection: Connection, retain: int, input_bytes: int) -> None:
    node: Any = connection.node(connection.keys.control)
    node.execute_command(*trim(connection.keys, retain, input_bytes))
