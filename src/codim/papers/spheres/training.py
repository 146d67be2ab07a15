"""Training on the streamed spheres, with Adam steps in closed form and snapshots along the way."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from codim.datasets.dataset import Dataset
from codim.engines.updates import back_through_batch_norm, descend, normalise
from codim.papers.spheres.data import BLOCK_POINTS, EPOCH_POINTS, SphereStream
from codim.papers.spheres.networks import QuadraticNetwork
from codim.runtime import Scalar
from codim.training.checkpoint import Snapshots
from codim.training.loop import epochs
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe

# Adam steps for the two networks in closed form, on a CPU. They give what autograd gives, up to rounding.
#
# Activations are held as (units, points), which is the quicker way round for BLAS with small batches.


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


_STATISTICS_BATCHES, _STATISTICS_BATCH_SIZE = 4, 5000


def sigmoid_cross_entropy(model: nn.Module, x: Tensor, y: Tensor, strength: Scalar) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(model(x).squeeze(1), y.to(x.dtype))


def train_online(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int,
    outer_radius: float,
    snapshots: Sequence[int],
    batch_size: int,
    learning_rate: float,
    training_set: int | None = None,
    checkpoint: Path | None = None,
) -> Iterator[dict[str, Any]]:
    """Train with Adam, and yield the model's facts after each number of points in `snapshots`.

    Training ends at the last of them, or at the first where a quadratic network is provably perfect.
    With a `checkpoint` file, an interrupted run gives its earlier snapshots again, and goes on as it would have.
    """
    if any(points <= 0 or points % EPOCH_POINTS for points in snapshots):
        raise ValueError(f"snapshots must be positive multiples of {EPOCH_POINTS}, not {snapshots}")
    if training_set is not None and (training_set <= 0 or training_set % BLOCK_POINTS):
        raise ValueError(f"training_set must be a positive multiple of {BLOCK_POINTS}, not {training_set}")
    device = next(model.parameters()).device
    stream = SphereStream(dataset.x_test.shape[1], outer_radius, device, training_set, seed)
    recipe = Recipe(learning_rate=learning_rate, epochs=max(snapshots) // EPOCH_POINTS, batch_size=batch_size)
    normalised = any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules())
    run = repr((recipe, outer_radius, training_set, seed))
    saved = Snapshots(checkpoint, model, [points // EPOCH_POINTS for points in snapshots], run)
    learner = SphereLearner(model) if device.type == "cpu" else None
    losses = epochs(
        model, stream, recipe, loss=sigmoid_cross_entropy, seed=seed, checkpoint=checkpoint, learner=learner
    )
    for epoch, loss in enumerate(losses, 1):
        points = epoch * EPOCH_POINTS
        facts = {"suffix": f"-{points}", "training_points": points, "loss": loss, "statistics": ""}
        if not math.isfinite(loss):
            yield facts | {"status": "diverged", "final": True}
        elif points in snapshots:
            with saved.at(epoch):
                perfect = isinstance(model, QuadraticNetwork) and not model.axes_out_of_range(outer_radius)
                facts |= {"status": "ok", "final": perfect or epoch == recipe.epochs}
                if normalised:
                    if facts["final"]:
                        yield facts | {"suffix": f"-{points}-running", "statistics": "running"}
                    recompute_statistics(model, stream, np.random.default_rng([seed, epoch, 1]))
                    facts["statistics"] = "recomputed"
                yield facts
            if perfect:
                return


def recompute_statistics(model: nn.Module, stream: SphereStream, rng: np.random.Generator) -> None:
    """Replace batch norm's running averages, which hold the noise of the last few small batches.

    Training never reads them, so it goes on as it would have.
    """
    update_bn((stream.draw(_STATISTICS_BATCH_SIZE, rng) for _ in range(_STATISTICS_BATCHES)), model)
