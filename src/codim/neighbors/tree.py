"""A k-d tree for exact search in few dimensions, under L2 or L∞."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.kernels import for_each_block
from codim.neighbors.kernels import search_tree

_LEAF, _BLOCK_ROWS = 16, 8192


class Tree:
    """An index of `points` (N, d), which it copies. Unlike SciPy's, it keeps our tie rule."""

    def __init__(self, points: NDArray) -> None:
        self._points = np.array(points, float, order="C")
        self._parts = _build(self._points)

    def search(
        self, queries: NDArray, k: int = 1, norm: float = 2, groups: NDArray | None = None
    ) -> tuple[NDArray, NDArray]:
        """Distances (n, k), which are squared under L2, and indices (n, k) of the points nearest to `queries`.

        A query may get inf if an earlier one, in the same run of equal `groups` (n,), is nearer.
        """
        queries = np.ascontiguousarray(queries, float)
        runs = np.arange(len(queries)) if groups is None else groups
        gaps, indices = np.full((len(queries), k), np.inf), np.full((len(queries), k), len(self._points))

        def work(rows: slice) -> None:
            search_tree(self._points, *self._parts, queries[rows], runs[rows], norm == 2, gaps[rows], indices[rows])

        for_each_block(work, len(queries), _BLOCK_ROWS)
        return gaps, indices


@njit(cache=True, nogil=True)
def _build(points: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Halve each node's tight box across its longest side. Reorders `points`, so that a node is a run of rows.

    Returns their former indices (N,), each node's first row, end and first child (or 0), and its box's corners.
    """
    count, width = points.shape
    order, nodes = np.arange(count), np.empty((2 * count, 3), np.int64)
    low, high = np.empty((2 * count, width)), np.empty((2 * count, width))
    nodes[0, 0], nodes[0, 1] = 0, count
    node, made = 0, 1
    while node < made:
        first, end, axis = nodes[node, 0], nodes[node, 1], 0
        for column in range(width):
            least = most = points[first, column]
            for row in range(first, end):
                least, most = min(least, points[np.uint64(row), column]), max(most, points[np.uint64(row), column])
            low[node, column], high[node, column] = least, most
            if most - least > high[node, axis] - low[node, axis]:
                axis = column
        cut, middle = first, (low[node, axis] + high[node, axis]) / 2
        if end - first > _LEAF:
            for row in range(first, end):  # Swapping every row is quicker than a branch that can't be predicted.
                here, there = np.uint64(row), np.uint64(cut)
                cut += points[here, axis] < middle
                order[here], order[there] = order[there], order[here]
                for column in range(width):
                    points[here, column], points[there, column] = points[there, column], points[here, column]
        nodes[node, 2] = made if cut > first else 0
        if cut > first:
            nodes[made, 0], nodes[made, 1], nodes[made + 1, 0], nodes[made + 1, 1] = first, cut, cut, end
            made += 2
        node += 1
    return order, nodes[:made].copy(), low[:made].copy(), high[:made].copy()
