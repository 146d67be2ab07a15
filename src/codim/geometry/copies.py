"""A compiled hash table that finds repeated rows."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@njit(cache=True, nogil=True)
def first_rows(points: NDArray) -> NDArray:
    """For each row of `points` (n, d), the first row (n,) with the same values."""
    size = 1
    while size < 4 * len(points):
        size *= 2
    table, keys, firsts = np.full(size, -1), np.empty(len(points), np.uint64), np.arange(len(points))
    for row in range(len(points)):
        key = np.uint64(0)
        for column in range(points.shape[1]):
            bits = np.float64(points[row, column] + 0.0).view(np.uint64)  # Adding 0 turns −0 into 0.
            key = (key ^ bits ^ (bits >> _HALF)) * _MIXER
            key ^= key >> _HALF
        keys[row], slot = key, np.int64(key >> np.uint64(1)) & (size - 1)
        while table[slot] >= 0 and not (keys[table[slot]] == key and _same(points, table[slot], row)):
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]
    return firsts


@njit(cache=True, nogil=True, inline="always")
def _same(points: NDArray, first: int, second: int) -> bool:
    same = True
    for column in range(points.shape[1]):
        same &= points[first, column] == points[second, column]
    return same
