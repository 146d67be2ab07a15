"""Adam steps for the two networks in closed form, on a CPU. They give what autograd gives, up to rounding.

Activations are held as (units, points), which is the quicker way round for BLAS with small batches.
"""

import math

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn

from codim.engines.update_kernel import descend
from codim.papers.spheres.networks import QuadraticNetwork
from codim.runtime import Scalar
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


class SphereLearner:
    """A `Learner` of the sigmoid cross-entropy, for `relu_network` or a `QuadraticNetwork`."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.arrays = {name: value.numpy() for name, value in model.state_dict().items()}
        self.gradients = {name: np.empty_like(self.arrays[name]) for name, _ in model.named_parameters()}
        self.moments = {name: np.zeros((2, each.size), each.dtype) for name, each in self.gradients.items()}
        self.count = np.zeros(1, np.int64)

    @np.errstate(all="ignore")  # the loss reports divergence
    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        differentiate = self._through_quadratic if isinstance(self.model, QuadraticNetwork) else self._through_relu
        loss = differentiate(x.numpy().T, y.numpy())
        self.count += 1
        settings = float(rate), 0.0, int(self.count[0]), *ADAM_BETAS, ADAM_EPSILON
        for name, gradient in self.gradients.items():
            descend(self.arrays[name].reshape(-1), gradient.reshape(-1), self.moments[name], *settings)
        return loss

    def state(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array) for name, array in (self.moments | {"count": self.count}).items()}

    def _through_quadratic(self, x: NDArray, y: NDArray) -> float:
        """Set the gradients, and return the loss."""
        hidden, scale, gradients = self.arrays["hidden.weight"] @ x, self.arrays["scale"], self.gradients
        squares = np.einsum("ij,ij->j", hidden, hidden)
        loss, slopes = _loss_and_slopes(scale * squares + self.arrays["bias"], y)
        np.matmul(hidden, 2 * scale * slopes[:, None] * x.T, out=gradients["hidden.weight"])
        gradients["scale"][...], gradients["bias"][...] = slopes @ squares, slopes.sum()
        return loss

    def _through_relu(self, x: NDArray, y: NDArray) -> float:
        arrays, gradients, memos = self.arrays, self.gradients, []
        norms = {index: layer for index, layer in enumerate(self.model.children()) if isinstance(layer, nn.BatchNorm1d)}
        for index, norm in norms.items():
            hidden = arrays[f"{index - 1}.weight"] @ x
            own = (arrays[f"{index}.{name}"] for name in ("weight", "bias", "running_mean", "running_var"))
            arrays[f"{index}.num_batches_tracked"] += 1
            active, inverse_spreads = _normalise(hidden, *own, norm.momentum, norm.eps)
            memos.append((index, x, hidden, active, arrays[f"{index}.weight"] * inverse_spreads))
            x = active
        last = max(norms) + 2
        loss, slopes = _loss_and_slopes(arrays[f"{last}.weight"][0] @ x + arrays[f"{last}.bias"], y)
        gradients[f"{last}.weight"][...], gradients[f"{last}.bias"][...] = x @ slopes, slopes.sum()
        back = slopes[None]
        for index, given, normalised, active, gains in reversed(memos):
            back = np.dot(arrays[f"{index + 2}.weight"].T, back)
            _back_through(back, active, normalised, gains, gradients[f"{index}.weight"], gradients[f"{index}.bias"])
            np.matmul(back, given.T, out=gradients[f"{index - 1}.weight"])
        return loss


def _loss_and_slopes(logits: NDArray, y: NDArray) -> tuple[float, NDArray]:
    """The mean loss, and its gradient in the logits."""
    signs = (1 - 2 * y).astype(logits.dtype)
    return float(np.logaddexp(0, signs * logits).sum()) / len(y), signs * expit(signs * logits) / len(y)


@_compiled
def _normalise(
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
def _back_through(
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
