"""One retraining on a stored dataset, with a verdict on how it went."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from codim.datasets.dataset import Dataset
from codim.models.logits import predict
from codim.training.adversary import Adversary
from codim.training.loop import train
from codim.training.recipe import Recipe

_JUDGED_POINTS = 10_000


def retrain(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int,
    recipe: dict[str, Any],
    adversary: dict[str, Any] | None = None,
    checkpoint: Path | None = None,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Train `model`, and yield the facts of each state of it that is worth keeping: here, the last."""
    losses = train(
        model,
        dataset.x_train,
        dataset.y_train,
        Recipe(**recipe),
        Adversary(**adversary) if adversary else None,
        bounds=dataset.bounds,
        seed=seed,
        checkpoint=checkpoint,
        **options,
    )
    yield {"losses": losses, **verdict(model, dataset, losses[-1])}


def verdict(model: nn.Module, dataset: Dataset, last_loss: float = 0.0) -> dict[str, Any]:
    """A network has `collapsed` if its training accuracy is nearer to a constant guess's than to 1."""
    if not (math.isfinite(last_loss) and all(value.isfinite().all() for value in model.parameters())):
        return {"status": "diverged", "train_accuracy": math.nan}
    stride = math.ceil(len(dataset.y_train) / _JUDGED_POINTS)
    x, y = dataset.x_train[::stride], dataset.y_train[::stride]
    accuracy, guessing = float(np.mean(predict(model, x) == y)), np.bincount(y).max() / len(y)
    return {"status": "ok" if accuracy >= (1 + guessing) / 2 else "collapsed", "train_accuracy": accuracy}
