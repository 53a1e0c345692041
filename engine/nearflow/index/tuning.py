"""Chooses, from a sample, how many axes get codes and how large cells are. It decides the speed, never the answer."""

import math
import os
from dataclasses import dataclass

import numpy as np

from nearflow.index.embedding import squares
from nearflow.index.products import REGISTER
from nearflow.vectors import Array

UNLIMITED = 2**40
_K, _PROBES = 10, 64
_MOST_AXES = 512


@dataclass(frozen=True, slots=True)
class Tuning:
    axes: Array | None  # Orthonormal columns, the widest first. None keeps the coordinates as they are.
    width: int  # Of a body.
    routed: int  # The leading coordinates, by which rows are put in cells.
    cell_size: int  # The rows that a new cell aims for.


def tune(sample: Array, size: int, approximate: bool) -> Tuning:
    """For spaces of `size` centred points like these."""
    dim = sample.shape[1]
    axes, width = None, dim
    if dim > 16 and size >= 2000 and len(sample) > 4 * _PROBES:
        all_axes = _principal_axes(sample[_PROBES:])
        width = _cheapest_width(sample, all_axes, size)
        width = int(os.environ.get("W", width))
        axes = np.ascontiguousarray(all_axes[:, :width]) if width < dim else None
    routed = min(width, int(os.environ.get("P", 32))) if axes is not None else width
    forced = os.environ.get("NEARFLOW_CELLS")
    cell_size = int(os.environ.get("C", max(128, math.sqrt(size) / 2)))
    return Tuning(axes, width, routed, 32 if forced == "always" else UNLIMITED if forced == "never" else cell_size)


def _principal_axes(sample: Array) -> Array:
    span = None
    if sample.shape[1] > 2 * _MOST_AXES:  # One step of the power method finds a space that holds the widest axes.
        span = np.linalg.qr((sample.T @ (sample @ sample[:_MOST_AXES].T)).astype(np.float64))[0]
        sample = sample @ span.astype(np.float32)
    axes: Array = np.linalg.eigh((sample.T @ sample).astype(np.float64))[1][:, ::-1]
    return axes[:, :_MOST_AXES] if span is None else span @ axes


def _gaps(points: Array) -> Array:
    """Squared distances from the probes to the other points."""
    lengths = squares(points)
    gaps: Array = lengths[:_PROBES, None] + lengths[_PROBES:] - 2 * (points[:_PROBES] @ points[_PROBES:].T)
    return gaps


def _cheapest_width(sample: Array, axes: Array, size: int) -> int:
    dim, turned, lengths = sample.shape[1], sample @ axes.astype(np.float32), squares(sample)
    kth = np.partition(_gaps(sample), _K)[:, _K, None]

    def nanoseconds(width: int) -> float:
        scan = size * width * 0.036 / REGISTER
        if width == dim:
            return scan + 3 * _K * (40 + 0.12 * dim)
        tails = np.sqrt(np.maximum(lengths - squares(turned[:, :width]), 0))
        passing = (_gaps(np.column_stack([turned[:, :width], tails])) < kth).sum() / _PROBES
        return scan + 0.035 * dim * width + 3 * max(passing, _K) * (40 + 0.12 * dim)

    widths = [
        width
        for width in (16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512)
        if width < min(dim, axes.shape[1] + 1)
    ]
    return min([*widths, dim], key=nanoseconds)
