"""A k-d tree for exact search in few dimensions, under L2 or L∞."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.geometry.blocks import for_each_block
from codim.geometry.scan import insert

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
            _search(self._points, *self._parts, queries[rows], runs[rows], norm == 2, gaps[rows], indices[rows])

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


@njit(cache=True, nogil=True, inline="always")
def _grown(total: float, gap: float, squared: bool) -> float:
    """Boxes and points both use this, so that rounding can't put a box farther off than a point in it."""
    return total + gap * gap if squared else max(total, abs(gap))


@njit(cache=True, nogil=True)
def _search(
    points: NDArray,
    order: NDArray,
    nodes: NDArray,
    low: NDArray,
    high: NDArray,
    queries: NDArray,
    runs: NDArray,
    squared: bool,
    gaps: NDArray,
    indices: NDArray,
) -> None:
    last, width = gaps.shape[1] - 1, points.shape[1]
    pending, floors = np.empty(len(nodes), np.uint64), np.empty(len(nodes))
    limit = np.inf
    for row in range(len(queries)):
        if runs[row] != runs[row - 1]:
            limit = np.inf
        pending[0], floors[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node, floor = pending[depth], floors[depth]
            while floor <= limit and nodes[node, 2]:
                left, right = np.uint64(nodes[node, 2]), np.uint64(nodes[node, 2] + 1)
                to_left = to_right = 0.0
                for column in range(width):
                    value = queries[row, column]
                    to_left = _grown(to_left, value - min(max(value, low[left, column]), high[left, column]), squared)
                    to_right = _grown(
                        to_right, value - min(max(value, low[right, column]), high[right, column]), squared
                    )
                node, pending[depth] = (left, right) if to_left <= to_right else (right, left)
                floor, floors[depth] = min(to_left, to_right), max(to_left, to_right)
                depth += 1
            if floor <= limit:
                for place in range(np.uint64(nodes[node, 0]), np.uint64(nodes[node, 1])):
                    gap = 0.0
                    for column in range(width):
                        gap = _grown(gap, queries[row, column] - points[place, column], squared)
                    if gap <= limit:
                        insert(gaps, indices, row, gap, order[place])
                        limit = min(limit, gaps[row, last])
