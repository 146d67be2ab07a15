"""Compiled loops that turn a screen's or a tree's lower bounds into exact nearest neighbours.

They share the tie rule, and Numba's cache would miss an edit to it in another file.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _squared_distance(queries: NDArray, row: int, points: NDArray, index: int) -> float:
    total = 0.0
    for column in range(queries.shape[1]):
        gap = queries[row, column] - points[index, column]
        total += gap * gap
    return total


@njit(cache=True, nogil=True, inline="always")
def _insert(squares: NDArray, indices: NDArray, row: int, square: float, index: int) -> None:
    """Keep a row's best few in order of (squared distance, index): this is the tie rule."""
    place = last = squares.shape[1] - 1
    if (square, index) < (squares[row, last], indices[row, last]):
        while place > 0:
            here, before = np.uint64(place), np.uint64(place - 1)  # Unsigned: no check for a negative index.
            if squares[row, before] <= square and (squares[row, before] < square or indices[row, before] < index):
                break
            squares[row, here], indices[row, here] = squares[row, before], indices[row, before]
            place -= 1
        squares[row, place], indices[row, place] = square, index


@njit(cache=True, nogil=True, inline="always")
def _lane_minima(scores: NDArray, row: int, minima: NDArray) -> None:
    """Set minima[lane] = min(scores[row, lane::lanes]). Strided lanes make this an elementwise SIMD loop."""
    lanes, count = len(minima), scores.shape[1]
    minima[:] = np.inf
    last = count // lanes - 1
    # One run at a time would compile to masked stores, which are several times slower on AMD.
    for run in range(0, last + 1, 4):
        for lane in range(lanes):
            least = minima[lane]
            for offset in range(4):
                score = scores[row, np.uint64(min(run + offset, last) * lanes + lane)]  # Unsigned: never wraps.
                least = score if score < least else least
            minima[lane] = least
    for lane in range(count % lanes):
        minima[lane] = min(minima[lane], scores[row, np.uint64(count - count % lanes + lane)])


@njit(cache=True, nogil=True)
def scan(
    scores: NDArray, shifts: NDArray, unit: float, queries: NDArray, points: NDArray, k: int, budget: int
) -> tuple[NDArray, NDArray]:
    """Squared distances and indices (n, k) of the nearest `points` (N, d) to float64 `queries` (n, d).

    Measures every point that `Screen.scores` can't rule out, and overwrites `scores`. A query that would
    take more than `budget` measurements is given up, with indices of −1.
    """
    count = len(points)
    squares = np.full((len(queries), k), np.inf)
    indices = np.full((len(queries), k), -1)
    lanes = min(count, 32 * (1 + max(int(np.sqrt(count)), 8 * k) // 32))  # Few neighbours then share one.
    minima = np.empty(lanes, np.float32)
    # A loose screen's lowest scores need not be the nearest points, so try a few more.
    seeds = min(lanes, k if budget >= count else k + 4)
    seed_scores, seed_lanes = np.empty((1, seeds)), np.zeros((1, seeds), np.int64)
    for row in range(len(queries)):
        _lane_minima(scores, row, minima)
        seed_scores[:] = np.inf
        for lane in range(lanes):
            if minima[lane] < seed_scores[0, seeds - 1]:
                _insert(seed_scores, seed_lanes, 0, float(minima[lane]), lane)
        for seed in range(seeds):
            index = seed_lanes[0, seed]
            while scores[row, index] != seed_scores[0, seed]:
                index += lanes
            _insert(squares, indices, row, _squared_distance(queries, row, points, index), index)
            scores[row, index] = np.nan  # Fails every later comparison, so it is measured once.

        limit = squares[row, k - 1] / unit**2 - shifts[row]
        if budget < count:
            survivors = 0
            for index in range(count):
                survivors += scores[row, index] <= limit
            if survivors > budget:
                indices[row] = -1
                continue
        for lane in range(lanes):
            if minima[lane] <= limit:
                for index in range(lane, count, lanes):
                    if scores[row, index] <= limit:
                        _insert(squares, indices, row, _squared_distance(queries, row, points, index), index)
                        limit = squares[row, k - 1] / unit**2 - shifts[row]
    return squares, indices


@njit(cache=True, nogil=True, inline="always")
def _add_gap(total: float, gap: float, squared: bool) -> float:
    """Add a column's gap. Boxes and points share this, so rounding can't put a box farther off than a point in it."""
    return total + gap * gap if squared else max(total, abs(gap))


@njit(cache=True, nogil=True)
def search_tree(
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
                    to_left = _add_gap(to_left, value - min(max(value, low[left, column]), high[left, column]), squared)
                    to_right = _add_gap(
                        to_right, value - min(max(value, low[right, column]), high[right, column]), squared
                    )
                node, pending[depth] = (left, right) if to_left <= to_right else (right, left)
                floor, floors[depth] = min(to_left, to_right), max(to_left, to_right)
                depth += 1
            if floor <= limit:
                for place in range(np.uint64(nodes[node, 0]), np.uint64(nodes[node, 1])):
                    gap = 0.0
                    for column in range(width):
                        gap = _add_gap(gap, queries[row, column] - points[place, column], squared)
                    if gap <= limit:
                        _insert(gaps, indices, row, gap, order[place])
                        limit = min(limit, gaps[row, last])
