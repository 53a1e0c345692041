"""The coordinates that the dot-product screen works in: embedded, centred, scaled, and turned to the principal axes.

The leading axes are a point's body. Of the rest only the length is kept, as its tail, which never lengthens a distance.
That holds for any orthonormal axes, so a frame that fits the data badly costs time and never changes an answer.
"""

from collections.abc import Callable

import numpy as np

from nearflow.index.dot import sieve
from nearflow.index.dot.codes import CHUNK, GROWTH, POINT_TERMS, ROUNDING, SLOPE, SPARE, TAIL, Points
from nearflow.index.dot.embedding import FLAT, TANIMOTO, Embedding, shaped, squares
from nearflow.index.dot.tuning import tune
from nearflow.index.machine.compiling import compiled, summing
from nearflow.index.machine.native import pointer
from nearflow.index.queries import Use
from nearflow.vectors import Array

_STEP_VALUES = 2**16  # Projected at once, in the second-level cache.
_WILD = 1e24  # A squared length that could overflow float32 in the test. Such a point is never ruled out.
_FLOAT64 = 2e-10  # Covers the error of a tail, which is a difference of two squared lengths.
_FLOAT32 = 1e-9  # Covers the rounding of a body, with 1e-5 of what codes.py lets lengths give way.
_UNDERFLOW = 1e-30
_DRIFTED = 1.6


class Frame:
    def __init__(
        self, embedder: Callable[[Array], Embedding], sample: Array, size: int, standing: bool, use: Use
    ) -> None:
        """Fit to a sample of the rows, of which a typical space has `size`."""
        self._standing = standing
        with np.errstate(all="ignore"):
            self._embedding = embedder(sample)
            points = _typical(self._embedding.embed(sample, standing).points)
            self._centre = points.mean(axis=0)
            points -= self._centre
            self._unit = float(np.clip(1 / (np.abs(points).max() or 1.0), 1e-100, 1e100))
            self.tuning = tune((points * self._unit).astype(np.float32), size, sample[0].nbytes, use)
        self._padded = -(-self.tuning.width // CHUNK) * CHUNK
        self.dim, self._sieve_coding = len(self._centre), sieve.sieve_coding(len(self._centre))
        self.shape = FLAT if standing else self._embedding.shape
        self._spreads = self._spreads_of(sample)

    def rows(self, vectors: Array, radii: Array | None, *, fine: bool = False) -> Points:
        return self._points(vectors, True, radii, fine)

    def queries(self, vectors: Array) -> Points:
        return self._points(vectors, False, None, self.tuning.sieved)

    def suits(self, sample: Array) -> bool:
        now, then = self._spreads_of(sample), self._spreads
        return bool(then[0] / _DRIFTED**2 <= now[0] <= then[0] * _DRIFTED**2 and now[1] <= _DRIFTED * then[1] + 0.02)

    def _spreads_of(self, sample: Array) -> tuple[float, float]:
        """The median squared length, and the median share of it that is in the tail."""
        bodies, terms, _ = self.rows(sample[:256], None)
        lengths = squares(bodies) + terms[:, TAIL] + _UNDERFLOW
        return float(np.median(lengths)), float(np.median(terms[:, TAIL] / lengths))

    def _points(self, vectors: Array, as_rows: bool, radii: Array | None, fine: bool) -> Points:
        count, dim = len(vectors), len(self._centre)
        codes = np.empty((count, sieve.code_bytes(dim, as_rows) if fine else 0), np.uint8)
        points = Points(np.zeros((count, self._padded), np.float32), np.zeros((count, POINT_TERMS)), codes)
        step, axes = min(max(_STEP_VALUES // dim, 64), count), self.tuning.axes
        offsets, wholes = np.empty((step, dim)), np.zeros((step + 2, sieve.padded(dim) if fine else 0), np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, count, step):
                bodies, terms, codes = (column[start : start + step] for column in points)
                embedded = self._embed(
                    vectors[start : start + step], as_rows, radii if radii is None else radii[start:], terms
                )
                _centre(embedded.ctypes.data, embedded.itemsize, self._centre, self._unit, offsets, wholes, terms)
                _split(offsets if axes is None else offsets[: len(terms)] @ axes, bodies, wholes, terms, as_rows)
                if fine:
                    sieve.encode(self._sieve_coding, wholes, terms, self.shape, as_rows, codes, wholes[step:])
        return points

    def _embed(self, vectors: Array, as_rows: bool, radii: Array | None, terms: Array) -> Array:
        """Return the embedded points, and fill in their terms."""
        points, spare, rate = self._embedding.embed(vectors, as_query=as_rows == self._standing)
        if radii is None:
            terms[:, SPARE] = spare * self._unit**2
            terms[:, GROWTH if self._standing else SLOPE] = rate * self._unit**2
        else:  # A standing row's bound is known, so it joins the spare.
            bounds = shaped(self._embedding.shape, radii[: len(terms)])
            terms[:, SPARE] = (spare + rate * bounds) * self._unit**2
            terms[:, SLOPE] = np.maximum(bounds, 0) if self._embedding.shape == TANIMOTO else 0
        return np.ascontiguousarray(points)


def _typical(points: Array) -> Array:
    """A float64 copy without outliers, which would drag the fit."""
    points = points[np.abs(points).max(axis=1) < 1e150].astype(np.float64) if len(points) else points
    if not len(points):
        return np.zeros((1, points.shape[1]))
    away = squares(points - np.median(points[:64], axis=0))
    return np.asarray(points[away <= 900 * np.quantile(away, 0.9, method="higher")])


@summing
def _centre(
    address: int, itemsize: int, centre: Array, unit: float, offsets: Array, wholes: Array, terms: Array
) -> None:
    """Fill `offsets`, any columns of `wholes`, and TAIL with the squared lengths, from the matrix at an address."""
    for i in range(len(terms)):
        offset, whole, start, total = offsets[i], wholes[i], address + i * len(centre) * itemsize, 0.0
        if itemsize == 4:
            for j in range(len(centre)):
                offset[j] = pointer(start, np.float32)[j] - centre[j]
        else:
            for j in range(len(centre)):
                offset[j] = pointer(start, np.float64)[j] - centre[j]
        for j in range(len(centre)):
            offset[j] *= unit
            total += offset[j] * offset[j]
        for j in range(min(len(centre), len(whole))):
            whole[j] = offset[j]
        terms[i, TAIL] = total


@compiled
def _split(projected: Array, bodies: Array, wholes: Array, terms: Array, as_rows: bool) -> None:
    """Round the bodies, leave in TAIL what they lack, and widen the spares by all the rounding so far."""
    for i in range(len(terms)):
        whole, body = terms[i, TAIL], 0.0
        spare, rates = terms[i, SPARE], terms[i, GROWTH] + (terms[i, SLOPE] if as_rows else 0.0)
        if not (whole < _WILD and abs(spare) < _WILD and rates < _WILD):
            terms[i, TAIL], terms[i, SPARE], terms[i, SLOPE], terms[i, GROWTH] = 0.0, np.inf, 0.0, 0.0
            for j in range(wholes.shape[1]):
                wholes[i, j] = 0.0
            continue
        for j in range(projected.shape[1]):
            bodies[i, j] = projected[i, j]
            body += projected[i, j] * projected[i, j]
        # The tail is rounded up for the sake of the play, and the spare takes that back for the length.
        terms[i, TAIL] = max(whole - body, 0.0) + _FLOAT64 * whole
        rounding = (ROUNDING if as_rows else 1e-14) * abs(spare) + (3 * _FLOAT64 + _FLOAT32) * whole
        terms[i, SPARE] = spare + rounding + _UNDERFLOW
        terms[i, SLOPE if as_rows else GROWTH] *= 1 + ROUNDING
