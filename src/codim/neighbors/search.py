"""Exact nearest-neighbour search under L2."""

import math
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from codim.kernels import for_each_block
from codim.neighbors.screen import SAMPLE_ROWS, Screen
from codim.points import as_points, select_columns, varying_columns
from codim.progress import Progress

if TYPE_CHECKING:
    from codim.neighbors.tree import Tree

BLOCK_ROWS = 256  # BLAS repacks the screen's table for each block, so fewer rows waste time.
CACHED_SCORES = 2**19  # Small training sets take more rows, while their scores fit in the cache.
MOST_SCORES = 2**24  # Huge ones take fewer, to bound the memory.
MEASUREMENT_COST = 16  # Measuring one pair directly costs as much as screening this many in full.
MOST_DIRECTIONS = 126  # With the two extra terms, a row of the low-rank screen has 128.
SAMPLE_QUERIES = 32  # Enough to judge that screen.


def suits_tree(count: int, width: int) -> bool:
    """Whether a k-d tree of so many points prunes enough to beat a look at every pair."""
    return 0 < width <= max(3, math.log(count, 4))


class NeighborSearch:
    """An index of `points` (N, ...), which it copies.

    Neighbours are ranked by Σ(query − point)², summed directly in float64 over the columns in which the
    points differ. Among equals the lowest index comes first. A tree or a screen only chooses which sums to
    skip, so results don't depend on batches, threads or BLAS.
    """

    def __init__(self, points: Any, name: str = "points") -> None:
        points = as_points(points, name)
        if points.size == 0:
            raise ValueError(f"{name} is empty: it needs at least one point with at least one coordinate")
        self.count, self.width = points.shape
        # A constant column adds the same to every distance, so it can't change the order.
        self.varies = varying_columns(points)
        self.points = points.copy() if self.varies.all() else select_columns(points, self.varies)
        self.constants = points[0, ~self.varies].astype(float)
        self._screens: dict[int | None, Screen] = {}
        self._asked = 0

    def nearest(self, x: Any, k: int = 1) -> NDArray:
        """The indices (n, k) of the points nearest to `x` (n, ...), nearest first."""
        return self._search(as_points(x, "x", self.width), k)[1]

    def neighbors(self, x: Any, k: int = 1) -> tuple[NDArray, NDArray]:
        """Distances (n, k) in float64, and the indices that `nearest` gives."""
        x = as_points(x, "x", self.width)
        squares, indices = self._search(x, k)
        if not self.varies.all():
            size = 1 + 2**16 // self.width
            for start in range(0, len(x), size):
                gaps = x[start : start + size].compress(~self.varies, axis=1) - self.constants
                squares[start : start + size] += np.einsum("ij,ij->i", gaps, gaps)[:, None]
        return np.sqrt(squares), indices

    def screen(self, rank: int | None = None) -> Screen:
        """A screen of the varying columns, built on first use."""
        if rank not in self._screens:
            self._screens[rank] = Screen(self.points, rank)
        return self._screens[rank]

    @cached_property
    def _tree(self) -> Tree:
        from codim.neighbors.tree import Tree  # Numba is slow to import.

        return Tree(self.points)

    def _search(self, x: NDArray, k: int) -> tuple[NDArray, NDArray]:
        if not (isinstance(k, Integral) and 1 <= k <= self.count):
            raise ValueError(f"k must be a whole number from 1 to the {self.count} training points, not {k!r}")
        queries = select_columns(x, self.varies)
        if suits_tree(*self.points.shape):
            return self._tree.search(queries, int(k))
        squares, indices = np.empty((len(x), k)), np.full((len(x), k), -1)

        def settle(rows: NDArray, rank: int | None) -> None:
            if len(rows):
                squares[rows], indices[rows] = self._scan(queries, rows, int(k), rank)

        rank = min(MOST_DIRECTIONS, self.points.shape[1] // 4)
        large = rank >= 16 and self.count >= 16 * max(rank, MEASUREMENT_COST * k)
        # The low-rank screen may not help, so wait until the queries cost twice as much as building it.
        price = 8 * rank * (1 + 4 * min(1, SAMPLE_ROWS / self.count))
        self._asked += len(x)
        if large and len(x) and self._asked >= price:
            # Far from the principal subspace the low-rank screen prunes badly, so try a sample first.
            in_sample = np.arange(len(x)) % (1 + len(x) // SAMPLE_QUERIES) == 0
            settle(np.flatnonzero(in_sample), rank)
            if np.mean(indices[in_sample, 0] >= 0) >= 0.5:
                settle(np.flatnonzero(~in_sample), rank)
        settle(np.flatnonzero(indices[:, 0] < 0), None)
        return squares, indices

    def _scan(self, queries: NDArray, rows: NDArray, k: int, rank: int | None) -> tuple[NDArray, NDArray]:
        """Search for `queries[rows]` behind one screen. Only a screen with a `rank` may give up on some."""
        from codim.neighbors.kernels import scan  # Numba is slow to import.

        screen = self.screen(rank)
        budget = self.count if rank is None else self.count // MEASUREMENT_COST
        squares, indices = np.empty((len(rows), k)), np.empty((len(rows), k), np.int64)
        progress = Progress("neighbours", len(rows))

        def work(block: slice) -> None:
            part = queries[rows[block]].astype(float, copy=False)
            scores, shifts = screen.scores(part)
            squares[block], indices[block] = scan(scores, shifts, screen.unit, part, self.points, k, budget)
            progress.advance(len(part))

        size = max(BLOCK_ROWS, CACHED_SCORES // max(self.count, queries.shape[1]))
        for_each_block(work, len(rows), min(size, 1 + MOST_SCORES // self.count))
        return squares, indices
