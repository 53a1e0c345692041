"""The Mahalanobis distance, and the estimate of its covariance."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import carray
from threadpoolctl import threadpool_limits

from nearflow.errors import UsageError
from nearflow.metrics.arithmetic import (
    STACK_VALUES,
    emitted,
    inlined,
    multiply_add_lanes,
    on_stack,
    peak,
    plus,
    unit,
    wide,
)
from nearflow.metrics.kernels import aligned
from nearflow.metrics.metric import TRUE_METRIC, BuiltIn
from nearflow.vectors import Array

_BLOCK_ROWS = 1024
_PANEL = 32  # Rows of W whose sums stay in registers.


def _panels(whitening: Array) -> Array:
    """A lower-triangular matrix, `_PANEL` rows at a time: each column of these, up to the diagonal. On a cache line."""
    dim = len(whitening)
    padded = np.vstack([whitening, np.zeros((-dim % _PANEL, dim))])
    panels = [padded[first : first + _PANEL, : first + _PANEL].T.ravel() for first in range(0, dim, _PANEL)]
    return aligned(np.concatenate(panels)[None]).ravel()


@emitted
def _panel_times(_: Any, panels: Any, start: Any, vector: Any, columns: Any, product: Any) -> Any:
    """Write `_PANEL` values: the panel at `panels[start]` times a vector."""

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        lanes = ir.VectorType(ir.DoubleType(), _PANEL)
        panel = b.bitcast(b.gep(args[0], [args[1]]), lanes.as_pointer())
        values, out = (context.make_array(vector)(context, b, args[n]).data for n in (2, 4))
        sums = cgutils.alloca_once_value(b, lanes(None))
        with cgutils.for_range(b, args[3]) as column:
            value = b.insert_element(lanes(None), b.load(b.gep(values, [column.index])), ir.IntType(32)(0))
            spread = b.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), _PANEL)(None))
            b.store(multiply_add_lanes(b, b.load(b.gep(panel, [column.index]), align=8), spread, b.load(sums)), sums)
        b.store(b.load(sums), b.bitcast(out, lanes.as_pointer()), align=8)

    return types.void(panels, types.int64, vector, types.int64, product), emit


@inlined
def mahalanobis(a: Array, b: Array, params: Any) -> float:
    """‖W·(a − b)‖ for W as `_panels` lays it out. Subtracting first keeps far-off points exact."""
    dim, room = len(a), 2 * len(a) + _PANEL
    scratch = carray(on_stack(), room) if room <= STACK_VALUES else np.empty(room)
    gaps, white = scratch[:dim], scratch[dim : 2 * dim]
    for i in range(dim):
        gaps[i] = wide(a[i]) - wide(b[i])
    top = peak(gaps)
    if top == math.inf:
        return top
    scale = unit(top)
    for i in range(dim):
        gaps[i] *= scale
    used = 0
    for first in range(0, dim, _PANEL):
        columns = min(first + _PANEL, dim)
        _panel_times(params, used, gaps, columns, white[first:])
        used += columns * _PANEL
    rescale, total = unit(peak(white)), 0.0
    for i in range(dim):
        total = plus(total, (white[i] * rescale) ** 2)
    return math.sqrt(total) / rescale / scale


class Mahalanobis(BuiltIn):
    """The euclidean distance between vectors that are multiplied by `whitening`."""

    def __init__(self, covariance: Any) -> None:
        self.covariance = _symmetric(covariance)
        self.whitening = _whitening(self.covariance)
        self.dim = len(self.covariance)
        super().__init__("mahalanobis", mahalanobis, TRUE_METRIC, ("dense",), params=_panels(self.whitening))


def _symmetric(covariance: Any) -> Array:
    try:
        matrix = np.array(covariance, np.float64, ndmin=2)
    except (TypeError, ValueError):
        raise UsageError("the covariance must be a square matrix of numbers") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise UsageError(f"the covariance must be a square matrix, not one of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise UsageError("the covariance holds NaN or infinity")
    spread = np.sqrt(np.abs(matrix.diagonal()))
    if np.any(np.abs(matrix - matrix.T) > 1e-6 * np.outer(spread, spread)):
        raise UsageError("the covariance is not symmetric, so it is not positive definite")
    return matrix


def _whitening(covariance: Array) -> Array:
    """The inverse of the Cholesky factor, found from the correlations so that the units of a column do not matter."""
    if len(flat := np.flatnonzero(covariance.diagonal() <= 0)):
        raise UsageError(f"the covariance is not positive definite: column {flat[0]} has no positive variance")
    spread = np.sqrt(covariance.diagonal())
    correlation = covariance / spread / spread[:, None]
    singular = UsageError("the covariance is not positive definite: some columns may depend on the others")
    with threadpool_limits(1):  # The last bits would otherwise depend on the number of cores.
        try:
            factor = np.linalg.cholesky((correlation + correlation.T) / 2)
        except np.linalg.LinAlgError:
            raise singular from None
        inverse = np.tril(np.linalg.inv(factor))
    # Rounding can let a singular matrix through Cholesky. The sum of squares is within dim times 1 / least eigenvalue.
    if not np.square(inverse).sum() * len(factor) * np.finfo(np.float64).eps < 0.25:
        raise singular
    return np.ascontiguousarray(inverse / spread)


def estimate_covariance(blocks: Iterable[Array]) -> Array:
    """The sample covariance of all rows, in bounded memory. It does not depend on how they are split into blocks."""
    count, origin, mean, scatter = 0, np.zeros(0), np.zeros(1), np.zeros((1, 1))
    with threadpool_limits(1), np.errstate(over="ignore", invalid="ignore"):
        for block in _evenly(blocks):
            origin = origin if count else block[0]
            shifted = block - origin
            block_mean = shifted.mean(axis=0)
            centred, step, total = shifted - block_mean, block_mean - mean, count + len(block)
            scatter = scatter + centred.T @ centred + np.outer(step, step) * (count * len(block) / total)
            mean, count = mean + step * (len(block) / total), total
    if count <= max(len(origin), 1):
        raise UsageError(f"estimating a covariance takes more vectors than each has values; got {count} sample(s)")
    return scatter / (count - 1)


def _evenly(blocks: Iterable[Array]) -> Iterator[Array]:
    """The same rows in float64, `_BLOCK_ROWS` at a time."""
    held: list[Array] = []
    room = _BLOCK_ROWS
    for block in blocks:
        while len(block):
            held.append(block[:room])
            block, room = block[room:], room - len(held[-1])
            if not room:
                yield np.ascontiguousarray(np.concatenate(held), np.float64)
                held, room = [], _BLOCK_ROWS
    if held:
        yield np.ascontiguousarray(np.concatenate(held), np.float64)
