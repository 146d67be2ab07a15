"""The compiled loops of exact search: the scan behind a screen, and closest pairs under L∞."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.kernels import for_each_block

# Compiled loops that turn a screen's or a tree's lower bounds into exact nearest neighbours.
#
# They share the tie rule, and Numba's cache would miss an edit to it in another file.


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


_SCREENED_COLUMNS, _TILE, _STRIDE = 64, 512, 32
_TOGETHER = 4  # Columns. One at a time compiles to masked stores, which are eight times slower on AMD.


def closest_by_group(queries: NDArray, groups: NDArray, points: NDArray) -> tuple[NDArray, NDArray]:
    """Distances (n,) from `queries` (n, d) to `points` (N, d), and the indices (n,) that attain them.

    Only each group's least distance is sure to be there; other queries may get inf. `groups` is (n,).
    """
    sample = points[:: 1 + len(points) // 1000]
    # Most pairs are ruled out by one of the columns that vary most, so those go first.
    spread = np.square(sample - queries[:: 1 + len(queries) // 1000].mean(0)).mean(0)
    order = np.argsort(-spread, kind="stable")
    points = points.take(order, axis=1).astype(np.result_type(points, queries), copy=False)
    screen = np.ascontiguousarray(points[:, :_SCREENED_COLUMNS].T)
    distances, indices = np.full(len(queries), np.inf), np.zeros(len(queries), np.int64)

    def work(block: slice) -> None:
        part = queries[block].take(order, axis=1).astype(points.dtype, copy=False)
        numbers = np.unique(groups[block], return_inverse=True)[1]
        _scan_linf(part, numbers, points, screen, distances[block], indices[block])

    for_each_block(work, len(queries), 4096)
    return distances, indices


@njit(cache=True, nogil=True)
def _scan_linf(
    queries: NDArray, groups: NDArray, points: NDArray, screen: NDArray, distances: NDArray, indices: NDArray
) -> None:
    """Find each group's closest pair.

    Gaps in the points' own precision rule pairs out, since rounding keeps their order. The rest get float64.
    """
    least = np.full(len(queries), np.inf)
    floors, rounded = np.empty(_TILE, points.dtype), np.empty(1, points.dtype)
    for first in range(0, len(points), _TILE):
        count = min(_TILE, len(points) - first)
        for row in range(len(queries)):
            rounded[0] = limit = least[groups[row]]
            floors[:] = 0
            for start in range(0, len(screen), _TOGETHER):
                for index in range(count):
                    floor = floors[index]
                    for offset in range(_TOGETHER):
                        column = np.uint64(min(start + offset, len(screen) - 1))
                        gap = abs(screen[column, np.uint64(first + index)] - queries[row, column])
                        floor = gap if gap > floor else floor
                    floors[index] = floor
            for index in range(count):
                if floors[index] <= rounded[0] and _rest_within(queries, row, points, first + index, rounded[0]):
                    distance = _linf_distance(queries, row, points, first + index, limit)
                    if distance < limit:
                        rounded[0] = limit = distances[row] = distance
                        indices[row] = first + index
            least[groups[row]] = limit


@njit(cache=True, nogil=True)
def _rest_within(queries: NDArray, row: int, points: NDArray, index: int, ceiling: float) -> bool:
    """Whether the unscreened columns stay within `ceiling`. It reads only whole strides, which vectorise."""
    for start in range(_SCREENED_COLUMNS, points.shape[1] - _STRIDE + 1, _STRIDE):
        beyond = False
        for offset in range(_STRIDE):
            column = np.uint64(start + offset)
            beyond |= abs(points[index, column] - queries[row, column]) > ceiling
        if beyond:
            return False
    return True


@njit(cache=True, nogil=True)
def _linf_distance(queries: NDArray, row: int, points: NDArray, index: int, limit: float) -> float:
    """The L∞ distance of one pair, which is exact unless it is at least `limit`."""
    distance = 0.0
    for column in range(points.shape[1]):
        distance = max(distance, abs(np.float64(points[index, column]) - np.float64(queries[row, column])))
        if distance >= limit:
            break
    return distance
