"""One step of `ascend` as compiled loops that pass over each row while it is in the cache."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.kernels import kernel

_REORDER = {"reassoc", "contract", "nsz"}


@kernel(error_model="numpy")
def weigh_rivals(logits: NDArray, y: NDArray) -> NDArray:
    """Return the margins logsumexp(other logits) − true logit (n,), and overwrite `logits` with their gradients.

    A row whose logits are not all finite has the margin NaN.
    """
    real = logits.dtype.type
    margins = np.empty(len(y))
    for i in range(len(y)):
        true, top, fault = logits[i, y[i]], real(-math.inf), real(0)
        for c in range(logits.shape[1]):
            fault += real(0) * logits[i, c]
            top = top if c == y[i] else max(top, logits[i, c])
        total = real(0)
        for c in range(logits.shape[1]):
            gap = logits[i, c] - top
            logits[i, c] = real(0) if c == y[i] else real(1) if gap == 0 else math.exp(gap)
            total += logits[i, c]
        for c in range(logits.shape[1]):
            logits[i, c] /= total
        logits[i, y[i]] = -1
        margins[i] = top + math.log(total) - true + fault
    return margins


@kernel(fastmath=_REORDER, error_model="numpy")
def steepen(gradient: NDArray, margins: NDArray, by_sign: bool, floor: float) -> NDArray:
    """Turn each row into its steepest unit step, and return the sum of its magnitudes (n,).

    Where the cross-entropy's gradient is shorter than `floor`, an L2 step shrinks in proportion.
    """
    real = gradient.dtype.type
    masses = np.empty(len(gradient), gradient.dtype)
    for i in range(len(gradient)):
        mass = real(0)
        if by_sign:
            for j in range(gradient.shape[1]):
                slope = gradient[i, j]
                mass += abs(slope)
                gradient[i, j] = real(1) if slope > 0 else real(-1) if slope < 0 else real(0)
        else:
            for j in range(gradient.shape[1]):
                mass += abs(gradient[i, j])
            # Scaling first keeps the squares from underflowing or overflowing.
            scale, square = real(1) / max(mass, np.finfo(gradient.dtype).tiny), real(0)
            for j in range(gradient.shape[1]):
                gradient[i, j] *= scale
                square += gradient[i, j] * gradient[i, j]
            length = math.sqrt(square)
            share = min(1.0, length / scale / ((1 + math.exp(-margins[i])) * floor)) if floor > 0 else 1.0
            factor = real(share / length if length > 0 else 0)
            for j in range(gradient.shape[1]):
                gradient[i, j] *= factor
        masses[i] = mass
    return masses


@kernel(fastmath=_REORDER, error_model="numpy")
def advance(
    points: NDArray, direction: NDArray, size: float, centre: NDArray, eps: float, l2: bool, low: float, high: float
) -> NDArray:
    """Return points + size·direction, projected as `Ball` does."""
    real = points.dtype.type
    moved, step, radius, least, most = np.empty_like(points), real(size), real(eps), real(low), real(high)
    for i in range(len(points)):
        if l2:
            square = real(0)
            for j in range(points.shape[1]):
                moved[i, j] = offset = _clip(points[i, j] + step * direction[i, j], least, most) - centre[i, j]
                square += offset * offset
            shrink = real(eps / math.sqrt(square) if square > eps * eps else 1)
            for j in range(points.shape[1]):
                moved[i, j] = _clip(centre[i, j] + shrink * moved[i, j], least, most)
        else:
            for j in range(points.shape[1]):
                inside = _clip(points[i, j] + step * direction[i, j], centre[i, j] - radius, centre[i, j] + radius)
                moved[i, j] = _clip(inside, least, most)
    return moved


@njit(nogil=True)
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value
