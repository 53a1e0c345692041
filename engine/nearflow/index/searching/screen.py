"""The two ways to add a screen. `choice.py` picks one for a metric.

A screen rules rows out cheaply. It must let through every row whose distance, as the metric's kernel rounds it, is at
most the query's bound, or, where the rows are standing queries, at most the row's radius. It may let through any other.
"""

from typing import Protocol

from numba import types

from nearflow.index.searching.batch import QueryBatch
from nearflow.vectors import Array, Vectors

LANES = 32  # Rows in a block.
RUN = 16  # The most blocks in one call of a tile.

# void tile(blocks, block_count, lines, probes, probe_bytes, queries, query_count, bounds, params, passed)
#
# Block b lies at the address blocks[b], on a cache line: word i of the row in lane j is its word i × LANES + j. The
# probe of query q = queries[n] lies at the address probes + q × probe_bytes, and its bound is bounds[q]. The tile sets
# bit j of passed[n × RUN + b] unless it rules that row out. Lanes with no row hold any sketch and are ignored.
TILE_SIGNATURE = types.void(
    types.CPointer(types.int64),
    types.int64,
    types.int64,
    types.int64,
    types.int64,
    types.CPointer(types.int64),
    types.int64,
    types.CPointer(types.float64),
    types.CPointer(types.float64),
    types.CPointer(types.uint32),
)


class Screen(Protocol):
    """Tests blocks of fixed-size sketches. The index stores them, and sees to spaces, filters and refitting."""

    tile: int  # `compiling.address_of(function, TILE_SIGNATURE)`
    params: Array  # float64, for the tile.

    def sketch(self, vectors: Vectors, radii: Array | None) -> Array:
        """A C-ordered matrix of uint32 or uint64, `lines` words for each row. Standing rows have radii."""

    def probe(self, vectors: Vectors) -> Array:
        """A C-ordered matrix of any type: what the tile needs of each query."""

    def suits(self, sample: Vectors) -> bool:
        """Whether a sample of the rows is still like those that it was fitted to. If not, another is fitted."""


class Finder(Protocol):
    """Keeps rows in a structure of its own, and passes candidates to `refine.refine`.

    It is given the rows of a space some dozens at a time, and reads their vectors, places and radii from `Rows`.
    """

    def add(self, rows: Array) -> None: ...

    def remove(self, rows: Array) -> None:
        """Forget those of the rows that it holds. They can still be read; their numbers may then be reused."""

    def renumber(self, old: Array) -> None:
        """Row `old[i]` is now row i."""

    def tidy(self) -> Array:
        """Do a bounded step of upkeep, and return any rows that it gives back for the index to keep unscreened."""

    def scan(self, batch: QueryBatch, queries: Array) -> None:
        """Propose rows to these queries, each only rows of its own place. They are in ascending order of place."""
