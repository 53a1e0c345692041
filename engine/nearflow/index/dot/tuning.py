"""Chooses from a sample how many axes get codes, and how large cells are. It decides the speed, never the answer.

The costs are nanoseconds on one core with AVX-512 VNNI. Only their ratios matter.
"""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearflow.index.dot.embedding import squares
from nearflow.index.dot.products import REGISTER
from nearflow.index.queries import Use
from nearflow.vectors import Array

_UNLIMITED = 2**40
_K, _PROBES = 10, 64
_WIDTHS = (16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512)
_ROUTED = {False: 32, True: 128}  # Ranking cells, for an approximate search, needs more axes than ruling them out.
_CODE_COST = 0.036 / REGISTER  # For each row and code of a scan.
_SIEVE_SHARE = 0.45  # The most that both kinds of codes may add to the raw vectors.


@dataclass(frozen=True, slots=True)
class Tuning:
    axes: Array | None  # Orthonormal columns. None keeps the coordinates as they are.
    width: int  # Of a body.
    routed: int  # The leading coordinates, by which rows are put in cells.
    cell_size: int  # The rows that a new cell aims for.
    sieved: bool


class _Reach(NamedTuple):
    k: int
    rank: int  # In the sample, of the row that stands for a query's k-th.
    gaps: Array  # From each probe to that row.


def tune(sample: Array, size: int, row_bytes: int, use: Use) -> Tuning:
    """For spaces of `size` centred points like these, whose raw vectors take `row_bytes`."""
    dim, approximate, k = sample.shape[1], use.approximate, min(max(use.k, _K), max(size // 2, _K))
    if len(sample) <= 3 * _PROBES:
        return Tuning(None, dim, dim, _forced(_UNLIMITED), False)
    gaps = _gaps(sample)
    rank = min(max(k * len(sample) // max(size, 1), _K), gaps.shape[1] // 2)
    kth = np.maximum(np.partition(gaps, rank)[:, rank, None], 0)
    cell_size = _forced(_cell_size(size, dim, float(np.median(kth) / (np.median(gaps) + 1e-30)), approximate))
    if dim <= _WIDTHS[0] or size < 3000:
        return Tuning(None, dim, dim, cell_size, False)
    axes = _principal_axes(sample[_PROBES:])
    # An approximate search scans a part of the rows, but less efficiently, and ranks the cells as well.
    scanned = size / 10 + 8000 if approximate and cell_size < size else size
    width, sieved = _cheapest_width(sample, axes, _Reach(k, rank, kth), size, scanned, row_bytes)
    if width == dim:
        return Tuning(None, dim, dim, cell_size, False)
    axes = axes[:, :width]
    if cell_size == _UNLIMITED:  # A random rotation evens the coordinates out, so that all use the range of a code.
        axes = axes @ np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return Tuning(np.ascontiguousarray(axes), width, min(width, _ROUTED[approximate]), cell_size, sieved)


def _forced(cell_size: int) -> int:
    """Tests set NEARFLOW_CELLS to have cells on the smallest sets, or on none."""
    return {"always": 32, "never": _UNLIMITED}.get(os.environ.get("NEARFLOW_CELLS", ""), cell_size)


def _cell_size(size: int, dim: int, contrast: float, approximate: bool) -> int:
    """`contrast` is the squared distance to a neighbour in the sample, as a share of that to any row."""
    if approximate and size > 4096:
        return max(128, int(math.sqrt(size)))
    if contrast < 0.1 and size > 1024:  # Most cells will be ruled out, or codes about one centre would be too coarse.
        return max(128, int(math.sqrt(size) * dim**0.5 / 4))
    if contrast < 0.3 and size > 8192 and dim > 200:  # Few will, but starting with the nearest saves costly reads.
        return max(256, int(2 * math.sqrt(size)))
    return _UNLIMITED


def _principal_axes(sample: Array) -> Array:
    """The widest first."""
    span, most = None, min(_WIDTHS[-1], max(sample.shape[1] // 3, 256))
    if sample.shape[1] > 2 * most:  # One step of the power method finds a space that nearly holds the widest axes.
        span = np.linalg.qr((sample.T @ (sample @ sample[:most].T)).astype(np.float64))[0]
        sample = sample @ span.astype(np.float32)
    axes: Array = np.linalg.eigh((sample.T @ sample).astype(np.float64))[1][:, ::-1]
    return axes if span is None else span @ axes


def _gaps(points: Array) -> Array:
    """Squared distances from the probes to the other points."""
    lengths = squares(points)
    gaps: Array = lengths[:_PROBES, None] + lengths[_PROBES:] - 2 * (points[:_PROBES] @ points[_PROBES:].T)
    return gaps


def _cheapest_width(
    sample: Array, axes: Array, reach: _Reach, size: int, scanned: float, row_bytes: int
) -> tuple[int, bool]:
    """The width of a body, and whether a sieve follows it."""
    dim, turned, lengths = sample.shape[1], sample @ axes.astype(np.float32), squares(sample)
    k, rank, kth = reach
    costs = {(dim, False): scanned * dim * _CODE_COST}
    for width in (width for width in _WIDTHS if width < dim and width <= axes.shape[1]):
        tails = np.sqrt(np.maximum(lengths - squares(turned[:, :width]), 0))
        excess = max((_gaps(np.column_stack([turned[:, :width], tails])) < kth).sum() / _PROBES / rank, 1)
        # In a larger set neighbours are nearer and tails matter more, the more so the less the body rules out.
        power = 0.35 + 0.65 * math.log(excess) / math.log(len(sample) / rank)
        nearer = max(size * rank / (len(sample) * k), 1)
        wrong = min(2 * k * (excess - 1) * nearer**power * min(scanned / size, 1) ** 0.5, scanned)
        fixed = (scanned * _CODE_COST + 0.026 * dim) * width
        costs[width, False] = fixed + wrong * (30 + 0.17 * dim)
        if width + dim + 32 <= _SIEVE_SHARE * row_bytes:
            costs[width, True] = fixed + (wrong + 3 * k) * (10 + 0.025 * dim) + 0.6 * dim
    return min(costs, key=costs.__getitem__)
