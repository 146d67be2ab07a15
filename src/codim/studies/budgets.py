"""Budgets that suit the data's own scale, for the training that comes before any radius is known."""

import math
from collections.abc import Sequence

import numpy as np

from codim.datasets.dataset import Dataset
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.geometry.separation import class_distances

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
