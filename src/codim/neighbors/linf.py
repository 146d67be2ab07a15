"""Exact closest pairs under L∞, where no matrix product gives distances."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.blocks import for_each_block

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
