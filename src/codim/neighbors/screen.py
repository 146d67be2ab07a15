"""Bounds on all squared distances to a set of points, from one float32 matrix product."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.kernels import for_each_block

SAMPLE_ROWS = 2048  # Enough to estimate a centre and principal directions; any estimate is sound.
FARTHEST_QUERY = 1e30  # In radii. Beyond it, float32 could overflow.


class Screen:
    """Bounds ‖a − b‖² from below by ‖a‖² + ‖b‖² − 2·sketch(a)·sketch(b), less a rounding margin.

    With no `rank`, a sketch is the centred point. Otherwise it is the point's coordinates along at most
    `rank` principal directions, and the length of the rest, which is sound by Cauchy-Schwarz.
    """

    def __init__(self, points: NDArray, rank: int | None = None) -> None:
        count, width = points.shape
        sample = points[:: math.ceil(count / SAMPLE_ROWS)].astype(float)
        self._centre = sample.mean(axis=0)
        # Lengths are in units of the bounding box's radius, which keeps them within float32's range.
        extent = np.maximum(points.max(axis=0) - self._centre, self._centre - points.min(axis=0))
        self.unit = max(float(np.linalg.norm(extent)), 1e-40)
        self._basis = None if rank is None else _principal_directions(self._normalize(sample), rank)
        self._terms = 1 + (width if self._basis is None else self._basis.shape[1] + 1)
        self._table = np.empty((count, self._terms), np.float32)
        squares = np.empty(count)

        def fill(rows: slice) -> None:
            sketch, squares[rows] = self._sketch(self._normalize(points[rows]))
            np.multiply(sketch, -2, out=self._table[rows, :-1])
            self._table[rows, -1] = squares[rows]

        for_each_block(fill, count, 512)
        self._radius = math.sqrt(squares.max())
        if self._terms < 32:  # BLAS packs a thin table faster by columns.
            self._table = np.asfortranarray(self._table)

    def scores(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        """Scores (n, N) and shifts (n,), with score + shift ≤ squared distance / unit², rounding included."""
        scores, squares, margin = self._product(self._normalize(queries), 1)
        return scores, squares - margin

    def upper_scores(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        """Scores (n, N) and shifts (n,), with shift − score ≥ squared distance / unit²."""
        scores, squares, margin = self._product(-self._normalize(queries), -1)
        return scores, squares + margin

    def linear_scores(self, slopes: NDArray, origin: NDArray) -> tuple[NDArray, NDArray]:
        """Scores and shifts with shift − score ≥ slope·(point − origin) / unit, for `slopes` (n, d), `origin` (d,)."""
        scores, _, margin = self._product(slopes / 2, 0)
        return scores, margin - slopes @ self._normalize(origin)

    def _product(self, vectors: NDArray, weight: int) -> tuple[NDArray, NDArray, NDArray]:
        """Scores (n, N) at most weight·‖b‖² − 2a·b + margin, for each vector a and centred point b.

        Also returns ‖a‖² (n,) and the margins (n,).
        """
        sketch, squares = self._sketch(vectors)
        lengths = np.sqrt(squares)
        too_far = lengths > FARTHEST_QUERY
        rows = np.full((len(vectors), self._terms), weight, np.float32)
        rows[:, :-1] = np.where(too_far[:, None], 0, sketch) if too_far.any() else sketch
        # In any order of summation, a dot product of t terms errs by at most about t·u·Σ|term|.
        # eps is 2u, which leaves room for rounding the factors and for higher orders.
        single, double = np.finfo(np.float32), np.finfo(np.float64)
        margin = (self._terms + 4) * float(single.eps) * self._radius * (2 * lengths + self._radius)
        margin += (self._terms + 4) * float(single.tiny) * (2 * lengths + 2)
        margin += (vectors.shape[1] + 4) * 4 * double.eps * (lengths + self._radius) ** 2
        return rows @ self._table.T, squares, np.where(too_far, np.inf, margin)

    def _normalize(self, x: NDArray) -> NDArray:
        centred = x.astype(float)  # Quicker than subtracting across precisions.
        centred -= self._centre
        centred *= 1 / self.unit
        return centred

    def _sketch(self, centred: NDArray) -> tuple[NDArray, NDArray]:
        """The sketches (n, terms − 1) and squared lengths (n,) of the centred points."""
        squares = np.einsum("ij,ij->i", centred, centred)
        if self._basis is None:
            return centred, squares
        along = centred @ self._basis
        # The subtraction cancels, so round the rest up.
        rest = squares * (1 + centred.shape[1] * 2.0**-44) - np.einsum("ij,ij->i", along, along)
        return np.column_stack([along, np.sqrt(rest.clip(0))]), squares


def _principal_directions(centred: NDArray, rank: int) -> NDArray:
    """Orthonormal columns (d, at most rank) that hold most of the variance, by subspace iteration."""
    basis = centred.T @ np.random.default_rng(0).standard_normal((len(centred), rank))
    for _ in range(2):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    along = centred @ basis
    variances, directions = np.linalg.eigh(along.T @ along)
    return basis @ directions[:, variances > 1e-8 * variances[-1]]
