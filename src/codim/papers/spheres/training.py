"""Training on the streamed spheres, with snapshots along the way."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from codim.datasets.dataset import Dataset
from codim.papers.spheres.learner import SphereLearner
from codim.papers.spheres.networks import QuadraticNetwork
from codim.papers.spheres.stream import BLOCK_POINTS, EPOCH_POINTS, SphereStream
from codim.runtime import Scalar
from codim.training.checkpoint import Snapshots
from codim.training.loop import epochs
from codim.training.recipe import Recipe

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
