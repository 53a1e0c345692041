"""The bounds on one event. Past any of them it is rejected."""

LINE_BYTES = 16 * 2**20
DENSE_VALUES = 65_536
SPARSE_ENTRIES = 100_000
NAME_BYTES = 512
K = 10_000
LISTED_IDS = 100_000
DEPTH = 32
KEPT_TEXT_BYTES = 64 * 2**10
