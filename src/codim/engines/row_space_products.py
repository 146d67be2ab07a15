"""Matrix products that skip zeros. Few units are active at any one point, and data of high codimension is mostly 0."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.engines.row_space_vectors import STRIP, load_strip, store, where

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"})
_SPARSE = 4  # BLAS is quicker unless fewer than one entry in this many is non-zero


def product(a: NDArray, b: NDArray, out: NDArray | None = None) -> NDArray:
    """a·b, quickest where `a` is mostly zeros. `a` may have spare columns; `b` and `out` are C-contiguous."""
    out = np.empty((len(a), b.shape[1]), b.dtype) if out is None else out
    if b.shape[1] < STRIP or not _sparse_product(a, b, out):
        np.matmul(a[:, : len(b)], b, out=out)
    return out


def first_layer(x: NDArray, w1: NDArray) -> NDArray:
    """x·w1ᵀ, quickest where most columns of `x` are zero."""
    if x.shape[1] > 32 and _SPARSE * len(used := _used_columns(x)) < x.shape[1]:
        x, w1 = x.take(used, axis=1), w1.take(used, axis=1)
    return x @ w1.T


@_compiled
def _used_columns(x: NDArray) -> NDArray:
    mass = np.zeros(x.shape[1], x.dtype)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            mass[j] += abs(x[i, j])
    return np.flatnonzero(mass)


@_compiled
def _sparse_product(a: NDArray, b: NDArray, out: NDArray) -> bool:
    """Fill `out`, or give up as soon as `a` proves dense."""
    n, (inner, width), slack = len(a), b.shape, 16
    room = (n + slack) * inner // _SPARSE + inner
    places, ends = np.empty(room, np.uint32), np.zeros(n + 1, np.uint64)
    count = np.uint64(0)
    for i in range(n):
        for j in range(inner):
            places[count] = j
            count += np.uint64(a[i, j] != 0)
        ends[i + 1] = count
        if count > (i + slack) * inner // _SPARSE:
            return False
    for strip in range(0, width, STRIP):
        left = min(strip, width - STRIP)  # the last strip overlaps the one before
        for i in range(n):
            sums = where(0, load_strip(out, (i, left)))
            for entry in range(ends[i], ends[i + 1]):
                sums = sums + a[i, places[entry]] * load_strip(b, (places[entry], left))
            store(out, (i, left), sums)
    return True
