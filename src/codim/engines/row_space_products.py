"""Matrix products that skip zeros. Few units are active at any one point, and data of high codimension is mostly 0."""

import numpy as np
from numpy.typing import NDArray

from codim.engines.row_space_vectors import STRIP, load_strip, lowest, store, where
from codim.kernels import kernel

_SPARSE = 4  # BLAS is quicker unless fewer than one entry in this many is non-zero


def product(a: NDArray, b: NDArray, out: NDArray | None = None, *, transposed: bool = False) -> NDArray:
    """The product a·b or aᵀ·b of C-contiguous arrays, quickest where `a` is mostly zeros.

    In a·b, `a` may end in spare zeros.
    """
    out = np.empty((a.shape[1] if transposed else len(a), b.shape[1]), b.dtype) if out is None else out
    if a.shape[1] < STRIP or b.shape[1] < STRIP or not _sparse_product(a, b, out, transposed):
        np.matmul(a.T if transposed else a[:, : len(b)], b, out=out)
    return out


def first_layer(x: NDArray, w1: NDArray, used: NDArray | None = None) -> NDArray:
    """The product x·w1ᵀ, quickest where most columns of `x` are zero. Pass the others as `used`, if they are known."""
    if x.shape[1] > 32 and _SPARSE * len(used := _used_columns(x) if used is None else used) < x.shape[1]:
        x, w1 = x.take(used, axis=1), w1.take(used, axis=1)  # type: ignore[arg-type]
    return x @ w1.T


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _used_columns(x: NDArray) -> NDArray:
    mass = np.zeros(x.shape[1], x.dtype)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            mass[j] += abs(x[i, j])
    return np.flatnonzero(mass)


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _sparse_product(a: NDArray, b: NDArray, out: NDArray, transposed: bool) -> bool:
    """Fill `out`, or give up as soon as `a` proves dense."""
    (n, width), columns, found, one = out.shape, a.shape[1] if transposed else len(b), 0, np.uint64(1)
    values: NDArray = np.empty((n, len(b)), a.dtype)
    places: NDArray = np.empty((n, len(b)), np.uint32)
    counts: NDArray = np.zeros(n, np.uint32)
    for i in range(len(a)):
        for strip in range(0, columns, STRIP):
            left = min(strip, a.shape[1] - STRIP)  # the last strip overlaps the one before
            bits = np.uint64(load_strip(a, (i, left)) != 0) >> np.uint64(strip - left)
            while bits:
                j, bits = strip + lowest(bits), bits & (bits - one)
                if j < columns:
                    row, place = (j, i) if transposed else (i, j)
                    values[row, counts[row]], places[row, counts[row]] = a[i, j], place
                    counts[row] += 1
                    found += 1
        if found * _SPARSE > (i + 16) * columns:  # with some rows' grace
            return False
    for strip in range(0, width, STRIP):
        left = min(strip, width - STRIP)
        for i in range(n):
            sums = where(0, load_strip(out, (i, left)))
            for entry in range(counts[i]):
                sums = sums + values[i, entry] * load_strip(b, (places[i, entry], left))
            store(out, (i, left), sums)
    return True
