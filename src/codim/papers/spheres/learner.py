"""Adam steps for the two networks in closed form, on a CPU. They give what autograd gives, up to rounding.

Activations are held as (units, points), which is the quicker way round for BLAS with small batches.
"""

from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn

from codim.engines.batch_norm import back_through_batch_norm, normalise
from codim.engines.update_kernel import descend
from codim.papers.spheres.networks import QuadraticNetwork
from codim.runtime import Scalar
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON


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
            scale, shift = arrays[f"{index}.weight"], arrays[f"{index}.bias"]
            means, variances = arrays[f"{index}.running_mean"], arrays[f"{index}.running_var"]
            arrays[f"{index}.num_batches_tracked"] += 1
            active, inverse_spreads = normalise(
                hidden, scale, shift, means, variances, cast(float, norm.momentum), norm.eps
            )
            memos.append((index, x, hidden, active, scale * inverse_spreads))
            x = active
        last = max(norms) + 2
        loss, slopes = _loss_and_slopes(arrays[f"{last}.weight"][0] @ x + arrays[f"{last}.bias"], y)
        gradients[f"{last}.weight"][...], gradients[f"{last}.bias"][...] = x @ slopes, slopes.sum()
        back = slopes[None]
        for index, given, normalised, active, gains in reversed(memos):
            back = np.dot(arrays[f"{index + 2}.weight"].T, back)
            back_through_batch_norm(
                back, active, normalised, gains, gradients[f"{index}.weight"], gradients[f"{index}.bias"]
            )
            np.matmul(back, given.T, out=gradients[f"{index - 1}.weight"])
        return loss


def _loss_and_slopes(logits: NDArray, y: NDArray) -> tuple[float, NDArray]:
    """The mean loss, and its gradient in the logits."""
    signs = (1 - 2 * y).astype(logits.dtype)
    return float(np.logaddexp(0, signs * logits).sum()) / len(y), signs * expit(signs * logits) / len(y)
