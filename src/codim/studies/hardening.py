"""Fine-tune a user's torch model with adversarial training. Nothing here looks at a test row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from codim.attacks.paths import default_step
from codim.attacks.worst_case import worst_case
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.models.classifier import Classifier
from codim.studies.measures import adapt_to_dataset
from codim.studies.networks import choose_budgets, middle_budget
from codim.training.adversary import Adversary
from codim.training.loop import train
from codim.training.recipe import Recipe

_EPOCHS, _FEWEST_STEPS, _ATTACK_STEPS, _MEASURED_ROWS = 4, 500, 5, 100
_BATCH, _BATCH_VALUES = 64, 2**21  # large images come fewer at a time
_RELATIVE_RATE, _LARGEST_RATE = 0.05, 0.01


def harden(
    model: nn.Module,
    dataset: Dataset,
    *,
    describe: Callable[[], Description],
    device: str,
    norm: NormLike,
    eps: float | None,
    epochs: int | None,
    seed: int = 0,
    checkpoint: Path | None = None,
) -> Iterator[dict[str, Any]]:
    """Train `model` in place against PGD at `eps`, and yield the facts of the run."""
    description, x = describe(), dataset.x_train
    if not any(weight.requires_grad for weight in model.parameters()):
        model.requires_grad_()
    ready = adapt_to_dataset(model, dataset, description, device)
    y = ready.targets[dataset.y_train]
    eps = eps or _budget(ready.classifier, dataset, y, norm)
    batch = int(np.clip(_BATCH_VALUES // x[0].size, 2, _BATCH))
    epochs = epochs or max(_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(len(x) / batch)))
    recipe = Recipe("adam", _rate(model), "linear", epochs, batch, ramp=0.25)
    adversary = Adversary("pgd", eps, norm, _ATTACK_STEPS, default_step(eps, _ATTACK_STEPS))
    limits: dict[str, Any] = {"bounds": dataset.bounds, "fixed": dataset.fixed}
    try:
        losses = train(ready.classifier.model, x, y, recipe, adversary, **limits, seed=seed, checkpoint=checkpoint)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"hardening the model failed: {error}") from error
    finite = math.isfinite(losses[-1]) and all(weight.isfinite().all() for weight in model.parameters())
    yield {"losses": losses, "status": "ok" if finite else "diverged", "trained_at": eps, "epochs": epochs}


def _budget(classifier: Classifier, dataset: Dataset, y: NDArray, norm: NormLike) -> float:
    """Twice the model's median radius, but no more than a quarter of a typical distance to another class."""
    x, rows = dataset.x_train, np.random.default_rng(0).permutation(len(y))[:_MEASURED_ROWS]
    roomy = middle_budget(choose_budgets(replace(dataset, x_test=x[rows], y_test=dataset.y_train[rows]), norm))
    found = worst_case(classifier, x[rows], y[rows], None, norm, bounds=dataset.bounds, fixed=dataset.fixed, effort=0.2)
    right = found.distance[found.distance > 0]
    return float(f"{min(roomy, 2 * np.median(right) if len(right) > len(rows) / 2 else math.inf):.2g}")


def _rate(model: nn.Module) -> float:
    """Size the learning rate by the layer whose weights are smallest, since Adam moves all weights alike."""
    trained = [weight.detach() for weight in model.parameters() if weight.requires_grad]
    if not trained:
        raise UserError("the model has no weights to harden.")
    sizes = [float(weight.square().mean().sqrt()) for weight in trained if weight.ndim > 1 and weight.any()]
    return min([_LARGEST_RATE, *(_RELATIVE_RATE * size for size in sizes)])
