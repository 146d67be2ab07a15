"""Exact closest pairs under L∞, where no matrix product gives distances."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.geometry.blocks import for_each_block

_SCREENED_COLUMNS, _TILE = 32, 512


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
        _scan(part, numbers, points, screen, distances[block], indices[block])

    for_each_block(work, len(queries), 4096)
    return distances, indices


@njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _scan(
    queries: NDArray, groups: NDArray, points: NDArray, screen: NDArray, distances: NDArray, indices: NDArray
) -> None:
    least = np.full(len(queries), np.inf)
    floors = np.empty(_TILE, points.dtype)
    for first in range(0, len(points), _TILE):
        count = min(_TILE, len(points) - first)
        for row in range(len(queries)):
            query, limit = queries[row], least[groups[row]]
            floors[:] = 0
            for column in range(len(screen)):
                values, value = screen[column, first : first + count], query[column]
                for index in range(count):
                    floors[index] = max(floors[index], abs(values[index] - value))
            for index in range(count):
                gap, column = floors[index], len(screen)
                while gap < limit and column < len(query):
                    gap = max(gap, abs(points[first + index, column] - query[column]))
                    column += 1
                if gap < limit:
                    limit = distances[row] = gap
                    indices[row] = first + index
            least[groups[row]] = limit
