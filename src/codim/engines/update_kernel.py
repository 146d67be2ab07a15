"""The inner loops of a shallow network's update."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.kernels import kernel

_REORDER = {"reassoc", "contract", "nsz"}


@njit(forceinline=True, error_model="numpy")
def _one_loss(logits: NDArray, label: int, batch: int) -> float:
    """One point's cross-entropy. `logits` become the gradient of the batch's mean."""
    real = logits.dtype.type
    top, total = real(-math.inf), real(0)
    for c in range(len(logits)):
        top = max(top, logits[c])
    lag = top - logits[label]
    for c in range(len(logits)):
        logits[c] = math.exp(logits[c] - top)
        total += logits[c]
    for c in range(len(logits)):
        logits[c] = (logits[c] / total - real(c == label)) / real(batch)
    return float(lag) + math.log(total)


@kernel(fastmath=_REORDER, error_model="numpy")
def logit_gradient(
    hidden: NDArray, b1: NDArray, w2: NDArray, b2: NDArray, y: NDArray
) -> tuple[float, NDArray, NDArray, NDArray]:
    """The mean cross-entropy and its gradients in b1, w2 and b2.

    `hidden` (n, h) comes in as x·w1ᵀ, and leaves as the loss's gradient in that product.
    """
    real = hidden.dtype.type
    n, h = hidden.shape
    b1_gradient, w2_gradient, b2_gradient = np.zeros_like(b1), np.zeros_like(w2), np.zeros_like(b2)
    active, back, logits = np.empty_like(b1), np.empty_like(b1), np.empty_like(b2)
    loss = 0.0
    for i in range(n):
        for j in range(h):
            z = hidden[i, j] + b1[j]
            active[j] = real(0) if z <= 0 else z
            back[j] = 0
        for c in range(len(b2)):
            logit = b2[c]
            for j in range(h):
                logit += w2[c, j] * active[j]
            logits[c] = logit
        loss += _one_loss(logits, y[i], n)
        for c in range(len(b2)):
            pull = logits[c]
            b2_gradient[c] += pull
            for j in range(h):
                w2_gradient[c, j] += pull * active[j]
                back[j] += pull * w2[c, j]
        for j in range(h):
            hidden[i, j] = back[j] if active[j] > 0 else real(0)
            b1_gradient[j] += hidden[i, j]
    return loss / n, b1_gradient, w2_gradient, b2_gradient


@kernel(error_model="numpy")
def descend(
    weights: NDArray,
    gradient: NDArray,
    moments: NDArray,
    rate: float,
    weight_decay: float,
    adam_step: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Update flat `weights` in place as torch does: by Adam's step number `adam_step`, or by SGD if 0."""
    real = weights.dtype.type
    decay = real(weight_decay)
    if adam_step == 0:
        for j in range(len(weights)):
            weights[j] -= real(rate) * (gradient[j] + decay * weights[j])
        return
    size, correction = real(rate / (1 - beta1**adam_step)), real(1 / math.sqrt(1 - beta2**adam_step))
    for j in range(len(weights)):
        slope = gradient[j] + decay * weights[j]
        moments[0, j] = mean = real(beta1) * moments[0, j] + real(1 - beta1) * slope
        moments[1, j] = square = real(beta2) * moments[1, j] + real(1 - beta2) * slope * slope
        weights[j] -= size * mean / (math.sqrt(square) * correction + real(epsilon))
