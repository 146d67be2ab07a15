"""The networks that a study trains, and their budgets: the paper's one hidden layer, sized and scaled to the data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from codim.attacks.paths import default_step
from codim.datasets.dataset import Dataset
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.geometry.separation import class_distances
from codim.models.shallow import shallow_network
from codim.runtime import seeded_torch, select_device
from codim.training.adversary import Adversary
from codim.training.loop import train, training_status
from codim.training.recipe import Recipe

_STEPS, _MEASURED_POINTS = 10, 200


def choose_budgets(dataset: Dataset, norm: NormLike, given: Sequence[float] | None = None) -> list[float]:
    """Return 0 and the `given` budgets, or ten round steps to about half a typical distance to another class.

    The median sets the scale, since a single mislabelled row can take the reach itself down to 0.
    """
    if given:
        return sorted({0.0, *given})
    rows = np.random.default_rng(0).permutation(len(dataset.y_test))[:_MEASURED_POINTS]
    training = dataset.x_train, dataset.y_train
    gaps = class_distances(*training, dataset.x_test[rows], dataset.y_test[rows], norm, own=False)
    if not gaps.any():
        raise UserError("the test rows also occur under other labels, so no budgets follow: pass --budgets.")
    rough = float(np.median(gaps[gaps > 0])) / 2 / _STEPS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * min((1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10), key=lambda round_: abs(round_ * unit - rough))
    return [float(f"{step * count:.4g}") for count in range(_STEPS + 1)]


def middle_budget(budgets: Sequence[float]) -> float:
    """The budget that adversarial training uses."""
    return budgets[len(budgets) // 2]


_FEWEST_STEPS, _FEWEST_EPOCHS, _BATCH, _ATTACK_STEPS = 800, 8, 128, 5


class SizedByWeights(nn.Sequential):
    """A shallow network that takes its sizes from the weights it loads, since a plan never reads data."""

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        hidden_units, inputs = state_dict["0.weight"].shape
        for number, layer in enumerate(shallow_network(inputs, hidden_units, len(state_dict["2.bias"]))):
            self.add_module(str(number), layer)
        return super().load_state_dict(state_dict, *arguments, **options)


def pad_dimensions(dataset: Dataset, extra: int = 0) -> Dataset:
    """Flat rows with `extra` constant coordinates: 0, or the middle of the bounds that all columns share."""
    bounds, fixed = dataset.bounds, None if dataset.fixed is None else np.pad(dataset.fixed.ravel(), (0, extra))
    middle = np.mean(bounds) if bounds and not np.ndim(bounds[0]) else 0
    if bounds and np.ndim(bounds[0]):
        bounds = np.r_[bounds[0].ravel(), [-np.inf] * extra], np.r_[bounds[1].ravel(), [np.inf] * extra]
    flat = (x.reshape(len(x), -1) for x in (dataset.x_train, dataset.x_test))
    x_train, x_test = (np.pad(x, [(0, 0), (0, extra)], constant_values=middle) if extra else x for x in flat)
    return replace(dataset, x_train=x_train, x_test=x_test, bounds=bounds, fixed=fixed)


def natural_and_robust(
    model: nn.Module, dataset: Dataset, *, seed: int, norm: NormLike, budgets: list[float] | None, device: str, **_: Any
) -> Iterator[dict[str, Any]]:
    """Train `model` naturally, and then afresh against PGD at the middle budget."""
    eps = middle_budget(choose_budgets(dataset, norm, budgets))
    for name, adversary in (("natural", None), ("robust", Adversary("pgd", eps, norm, _ATTACK_STEPS))):
        facts = {"suffix": name, "model": name, "trained_at": adversary.eps if adversary else 0.0}
        yield facts | _fit(model, pad_dimensions(dataset), seed, adversary, device)


def in_extra_dimensions(
    model: nn.Module, dataset: Dataset, *, seed: int, codims: Sequence[int], device: str, **_: Any
) -> Iterator[dict[str, Any]]:
    for extra in codims:
        yield {
            "suffix": f"extra{extra}",
            "codim": extra,
            **_fit(model, pad_dimensions(dataset, extra), seed, None, device),
        }


def _fit(model: nn.Module, dataset: Dataset, seed: int, adversary: Adversary | None, device: str) -> dict[str, Any]:
    """Train on shifted data with one scale for all columns, which keeps its geometry; then undo both."""
    sample = dataset.x_train[:: 1 + len(dataset.x_train) // 10_000].astype(float)
    spreads = sample.std(0)[np.ptp(sample, axis=0) > 0]
    scale = np.float32(math.sqrt(np.square(spreads).mean()) if len(spreads) else 1)
    centre, bounds = sample.mean(0).astype(np.float32), None
    if adversary:
        eps = adversary.eps / float(scale)
        adversary = replace(adversary, eps=eps, step_size=default_step(eps, adversary.steps))
        if dataset.bounds and np.ndim(dataset.bounds[0]):
            bounds = list((np.array(dataset.bounds, np.float32) - centre) / scale)
        elif dataset.bounds:  # one shift for all columns keeps one box for all, which is faster
            centre[:] = centre.mean()
            bounds = ((np.array(dataset.bounds, np.float32) - centre[0]) / scale).tolist()
    x = dataset.x_train - centre
    x /= scale
    epochs = max(_FEWEST_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(len(x) / _BATCH)))
    rate = min(0.02, 0.1 / math.sqrt(max(1, len(spreads))))
    recipe = Recipe("adam", rate, "linear", epochs, _BATCH, ramp=0.25)
    with seeded_torch(seed):
        network = shallow_network(x.shape[1], classes=int(dataset.y_train.max()) + 1).to(select_device(device))
    losses = train(network, x, dataset.y_train, recipe, adversary, bounds=bounds, fixed=dataset.fixed, seed=seed)
    state = network.cpu().state_dict()
    state["0.weight"] /= float(scale)
    state["0.bias"] -= state["0.weight"] @ torch.from_numpy(centre)
    model.load_state_dict(state)
    return {"losses": losses, **training_status(model, dataset, losses[-1])}
