"""The deterministic core: events, time, shards, merging and alerts. It does no I/O and reads no wall clock."""
