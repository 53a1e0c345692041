"""The deterministic core: events, time, workers, merging and alerts. It does no I/O and reads no wall clock."""
