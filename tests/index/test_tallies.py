"""The screens of gaps.py and counts.py: each tile alone at every register width, then within an index."""

import ctypes
from functools import partial

import numpy as np
import pytest

from nearflow import metrics
from nearflow.index.machine.registers import HOST_BITS
from nearflow.index.searching.screen import LANES, RUN
from nearflow.index.tallied.counts import BitScreen, SymbolScreen
from nearflow.index.tallied.gaps import GapScreen
from tests.index.model import Checked, churn

ROWS = LANES * RUN
WIDTHS = [bits for bits in (128, 256, 512) if bits <= HOST_BITS]
CASES = [
    *((metrics.get("minkowski", p=p), "dense", partial(GapScreen, p)) for p in (0.05, 0.5, 1.5, 3, 64, 400)),
    (metrics.get("manhattan"), "dense", partial(GapScreen, 1)),
    (metrics.get("chebyshev"), "dense", partial(GapScreen, np.inf)),
    (metrics.get("hamming"), "dense", SymbolScreen),
    (metrics.get("jaccard"), "dense", partial(BitScreen, "jaccard", "dense")),
    *((metrics.get(n), "bits", partial(BitScreen, n, "bits")) for n in ("hamming", "jaccard", "tanimoto", "cosine")),
]
each_screen = pytest.mark.parametrize(("metric", "kind", "fit"), CASES, ids=[f"{m!r}-{kind}" for m, kind, _ in CASES])


def hard_sets(rng, kind, count):
    if kind == "bits":
        for dim, density in (8, 0.3), (167, 0.5), (2048, 0.02), (1000, 0.97):
            bits = rng.random((count, dim)) < density
            bits[:, 0] |= ~bits.any(axis=1)
            yield np.packbits(bits, axis=1)
        return
    for dim in 1, 7, 70:
        shape = (count, dim)
        yield rng.normal(size=shape).astype(np.float32)
        yield (rng.integers(-1, 3, shape) * rng.choice([0.0, -0.0, 1.0], shape)).astype(np.float32)
        yield 1e12 + rng.normal(size=shape) * 1e-3
        yield rng.standard_cauchy(shape) * 10.0 ** rng.integers(-6, 6, dim)
        yield rng.normal(size=shape) + np.arange(count)[:, None] ** 2 / 100
        yield rng.uniform(-1, 1, shape) * rng.choice([1e-320, 1e-300, 1, 1.7e308], (count, 1))
        yield rng.integers(9, size=shape) * 5e-324
        yield np.ones(shape)


def let_through(screen, rows, radii, queries, bounds):
    """Which of a run of rows each query's tile passes."""
    blocks = screen.sketch(rows, radii).reshape(RUN, LANES, -1).swapaxes(1, 2).copy()
    probes, passed = screen.probe(queries), np.zeros((len(queries), RUN), np.uint32)
    starts, numbers = np.array([block.ctypes.data for block in blocks]), np.arange(len(queries))
    arguments = (
        starts,
        RUN,
        blocks.shape[1],
        probes,
        probes[0].nbytes,
        numbers,
        len(queries),
        bounds,
        screen.params,
        passed,
    )
    tile = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 10)(screen.tile)
    tile(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments))
    return np.unpackbits(passed.view(np.uint8), axis=1, bitorder="little").astype(bool)


@pytest.mark.parametrize("bits", WIDTHS)
@each_screen
def test_a_tile_passes_every_row_within_reach(metric, kind, fit, bits):
    rng = np.random.default_rng(bits)
    for data in hard_sets(rng, kind, ROWS):
        screen, queries = fit(data[: rng.choice([40, ROWS])], bits), data[rng.integers(ROWS, size=51)]
        distances, unbounded = metric.between(queries, data, kind), np.full(len(queries), np.inf)
        bounds = np.sort(distances)[np.arange(len(queries)), rng.choice([0, 1, 9, 300, ROWS - 1], len(queries))]
        assert let_through(screen, data, None, queries, bounds)[distances <= bounds[:, None]].all()
        radii = distances[rng.integers(len(queries), size=ROWS), np.arange(ROWS)]
        assert let_through(screen, data, radii, queries, unbounded)[distances <= radii].all()


@pytest.mark.parametrize("bits", WIDTHS)
@each_screen
def test_a_tile_rules_out_rows_of_other_clusters(metric, kind, fit, bits):
    rng = np.random.default_rng(0)
    centres = rng.random((64, 600)) * (rng.random((64, 600)) < 0.05 + 0.6 * (kind == "dense"))
    data = np.repeat(centres, ROWS // 64, axis=0) * (rng.random((ROWS, 600)) < 0.98)
    data = np.packbits(data > 0, axis=1) if kind == "bits" else data
    bounds = np.sort(metric.between(data[::9], data, kind))[:, 4].copy()
    assert let_through(fit(data, bits), data, None, data[::9], bounds).mean() < 0.05


@pytest.mark.parametrize("standing", [False, True])
@each_screen
def test_a_drifting_index_drops_no_true_neighbour(metric, kind, fit, standing):
    rng = np.random.default_rng(1)
    drift = np.linspace(0, 1, 4000)[:, None]
    if kind == "bits":
        data, dim = np.packbits(rng.random((4000, 400)) < 0.04 + drift / 3, axis=1), 400
    else:
        data, dim = np.rint(rng.normal(size=(4000, 13)) * 40**drift + 90 * drift).astype(np.float32), 13
    churn(rng, Checked(metric, kind, dim, standing=standing), data, window=1200, keys=1 + 2 * standing)
