"""One retraining on a stored dataset, with a verdict on how it went."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import nn

from codim.datasets.dataset import Dataset
from codim.errors import NonFiniteScores
from codim.models.classifier import Network
from codim.training.loop import epochs, stored_batches
from codim.training.recipe import Recipe

_JUDGED_POINTS = 10_000


def retrain(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int,
    recipe: Callable[[], Recipe],
    adversary: Callable[[], Any] | None = None,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Train `model`, and yield the facts of each state of it that is worth keeping: here, the last."""
    batches = stored_batches(model, dataset.x_train, dataset.y_train)
    opponent = adversary() if adversary else None
    threat = dataset.threat(opponent.norm, dataset.x_train) if opponent else None
    losses = list(epochs(model, batches, recipe(), opponent, threat=threat, seed=seed, **options))
    yield {"losses": losses, **training_status(model, dataset, losses[-1])}


def training_status(model: nn.Module, dataset: Dataset, last_loss: float = 0.0) -> dict[str, Any]:
    """Judge a run. It has `collapsed` if its training accuracy is nearer to a constant guess's than to 1."""
    diverged = {"status": "diverged", "train_accuracy": math.nan}
    if not (math.isfinite(last_loss) and all(value.isfinite().all() for value in model.parameters())):
        return diverged
    stride = math.ceil(len(dataset.y_train) / _JUDGED_POINTS)
    x, y = dataset.x_train[::stride], dataset.y_train[::stride]
    try:
        accuracy, guessing = float(np.mean(Network(model).predict(x) == y)), np.bincount(y).max() / len(y)
    except NonFiniteScores:  # the last step left finite weights whose products overflow
        return diverged
    return {"status": "ok" if accuracy >= (1 + guessing) / 2 else "collapsed", "train_accuracy": accuracy}
