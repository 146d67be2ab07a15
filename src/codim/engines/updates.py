"""Dense layers, batch norm and the optimiser's step on arrays, without torch's overhead."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.kernels import kernel
from codim.models.structure import DenseLayer
from codim.runtime import Scalar


class Dense(NamedTuple):
    """A dense layer. It shares the weights' memory, and overwrites the gradient that it is given."""

    weight: NDArray
    bias: NDArray
    relu: bool
    tanh: bool

    def forward(self, x: NDArray) -> tuple[NDArray, NDArray]:
        out = x @ self.weight.T
        _add_bias(out, self.bias, self.relu)
        return np.tanh(out, out=out) if self.tanh else out, out

    def backward(self, gradient: NDArray, out: NDArray) -> NDArray:
        self.through_activation(gradient, out)
        return gradient @ self.weight

    def through_activation(self, gradient: NDArray, out: NDArray) -> None:
        if self.relu or self.tanh:
            _through_activation(gradient, out, self.relu)


@kernel()
def _add_bias(out: NDArray, bias: NDArray, relu: bool) -> None:
    zero = out.dtype.type(0)
    for i in range(len(out)):
        for j in range(len(bias)):
            z = out[i, j] + bias[j]
            out[i, j] = zero if relu and z <= 0 else z


@kernel()
def _through_activation(gradient: NDArray, out: NDArray, relu: bool) -> None:
    zero, one = out.dtype.type(0), out.dtype.type(1)
    for i in range(len(out)):
        if relu:
            for j in range(out.shape[1]):
                gradient[i, j] *= one if out[i, j] > zero else zero
        else:
            for j in range(out.shape[1]):
                gradient[i, j] *= one - out[i, j] * out[i, j]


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


# (each layer's weight and bias, x, y) → the mean loss, and its gradient in each of those arrays
Gradients = Callable[[Sequence[NDArray], NDArray, NDArray], tuple[float, list[NDArray]]]


def shallow_gradients(arrays: Sequence[NDArray], x: NDArray, y: NDArray) -> tuple[float, list[NDArray]]:
    w1, b1, w2, b2 = arrays
    hidden = x @ w1.T
    loss, *later = logit_gradient(hidden, b1, w2, b2, y)
    return loss, [hidden.T @ x, *later]


class ArrayLearner:
    """Descent on a network's arrays: by Adam with the settings `adam` (β₁, β₂, ε), or by SGD if that is None.

    Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped.
    """

    def __init__(
        self,
        arrays: list[NDArray],
        gradients: Gradients,
        columns: NDArray | None,
        weight_decay: float,
        adam: tuple[float, float, float] | None,
    ) -> None:
        self.arrays, self.gradients, self.columns = arrays, gradients, columns
        self.weight_decay, self.adam = float(weight_decay), adam
        self.moments = [np.zeros((2, array.size), array.dtype) for array in (self._used(arrays[0]), *arrays[1:])]
        self.count = np.zeros(1, np.int64)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        arrays = self._used(self.arrays[0]), *self.arrays[1:]
        loss, gradients = self.gradients(arrays, self._used(x.numpy()), y.numpy())
        self.descend(arrays, gradients, float(rate))
        if self.columns is not None:
            self.arrays[0][:, self.columns] = arrays[0]
        return float(loss)

    def descend(self, arrays: Sequence[NDArray], gradients: list[NDArray], rate: float) -> None:
        """Take the optimiser's step."""
        self.count[0] = count = int(self.count[0]) + 1
        adam = (count, *self.adam) if self.adam else (0, 0.0, 0.0, 0.0)
        for array, gradient, moments in zip(arrays, gradients, self.moments, strict=True):
            descend(array.ravel("K"), gradient.ravel("K"), moments, float(rate), self.weight_decay, *adam)

    def state(self) -> dict[str, Tensor]:
        return {str(index): torch.from_numpy(array) for index, array in enumerate([*self.moments, self.count])}

    def _used(self, matrix: NDArray) -> NDArray:
        return matrix if self.columns is None else matrix.take(self.columns, axis=1)


@np.errstate(all="ignore")  # the loss reports divergence
def stack_gradients(
    dense: Sequence[DenseLayer], arrays: Sequence[NDArray], x: NDArray, y: NDArray
) -> tuple[float, list[NDArray]]:
    layers, inputs = [], [x]
    for weight, bias, (_, activation) in zip(arrays[::2], arrays[1::2], dense, strict=True):
        layers.append(Dense(weight, bias, activation is nn.ReLU, activation is nn.Tanh))
        inputs.append(layers[-1].forward(inputs[-1])[0])
    logits, true = inputs[-1].T.copy(), (y, np.arange(len(y)))  # a sum along a short last axis does not vectorise
    logits -= logits.max(0)
    shares = np.exp(logits)
    totals = shares.sum(0)
    shares /= totals
    shares[true] -= 1
    gradient, found = shares.T / len(y), list[NDArray]()
    for index, layer in reversed(list(enumerate(layers))):
        layer.through_activation(gradient, inputs[index + 1])
        found[:0] = gradient.T @ inputs[index], np.ones(len(y), x.dtype) @ gradient
        if index:
            gradient = gradient @ layer.weight
    return float((np.log(totals) - logits[true]).sum()) / len(y), found
