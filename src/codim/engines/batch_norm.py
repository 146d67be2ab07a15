"""Batch norm and the ReLU after it in training, forward and back, on arrays (units, points)."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.kernels import kernel

_compiled = kernel(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@_compiled
def normalise(
    hidden: NDArray, scale: NDArray, shift: NDArray, means: NDArray, variances: NDArray, momentum: float, eps: float
) -> tuple[NDArray, NDArray]:
    """Standardise each row in place, and update its running statistics. Returns the ReLU's output and 1/spread."""
    real, points = hidden.dtype.type, hidden.shape[1]
    active, inverse_spreads = np.empty_like(hidden), np.empty_like(scale)
    for i in range(len(hidden)):
        mean = squares = real(0)
        for j in range(points):
            mean += hidden[i, j]
        mean /= real(points)
        for j in range(points):
            squares += (hidden[i, j] - mean) * (hidden[i, j] - mean)
        means[i] += momentum * (mean - means[i])
        variances[i] += momentum * (squares / (points - 1) - variances[i])
        inverse_spreads[i] = inverse = real(1 / math.sqrt(squares / points + eps))
        gain, offset = scale[i], shift[i]
        for j in range(points):
            hidden[i, j] = standard = (hidden[i, j] - mean) * inverse
            active[i, j] = real(0) if gain * standard + offset <= 0 else gain * standard + offset
    return active, inverse_spreads


@_compiled
def back_through_batch_norm(
    back: NDArray, active: NDArray, normalised: NDArray, gains: NDArray, in_scale: NDArray, in_shift: NDArray
) -> None:
    """Take `back` in place through the ReLU and the batch norm, and set the gradients in its scale and shift."""
    real, points = back.dtype.type, back.shape[1]
    for i in range(len(back)):
        total = along = real(0)
        for j in range(points):
            back[i, j] = slope = back[i, j] * real(active[i, j] > 0)
            total += slope
            along += slope * normalised[i, j]
        in_scale[i], in_shift[i] = along, total
        gain, total, along = gains[i], total / real(points), along / real(points)
        for j in range(points):
            back[i, j] = gain * (back[i, j] - total - along * normalised[i, j])
