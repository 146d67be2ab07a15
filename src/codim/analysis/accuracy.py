"""Accuracy of the network and of 1-NN on adversarial examples."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.measurement import Examples, Measurement
from codim.datasets.dataset import Dataset
from codim.models.logits import predict
from codim.models.nearest_neighbor import NearestNeighbor
from codim.trial import Trial

CLASSIFIERS = ("network", "nearest_neighbor")


@lru_cache(maxsize=1)
def nearest_neighbor_on(dataset: Dataset) -> NearestNeighbor:
    return NearestNeighbor(dataset.x_train, dataset.y_train)


def classifier_of(trial: Trial, name: str) -> Callable[[NDArray], NDArray]:
    return partial(predict, trial.model) if name == "network" else nearest_neighbor_on(trial.dataset).predict


def accuracy_under_attack(
    trial: Trial,
    examples: Examples | None = None,
    *,
    made_for: str = "network",
    classifiers: Sequence[str] = CLASSIFIERS,
) -> Measurement:
    """A row per classifier and budget; without `examples`, on the clean points.

    `accuracy` is on that budget's points, and can rise where an attack overshoots. `robust_accuracy`
    counts the points that are right at every budget so far, and never rises.
    """
    if examples is None:
        examples = {"epsilon": [0.0], "points": trial.x[None], "stalled": np.zeros((1, len(trial.y)), bool)}
    budgets, stalled = np.asarray(examples["epsilon"]), np.asarray(examples["stalled"])
    predicted = np.empty((len(classifiers), len(budgets), len(trial.y)), np.int32)
    for budget in range(len(budgets)):
        points = examples["points"][budget]
        predicted[:, budget] = [classifier_of(trial, name)(points) for name in classifiers]
    tables = [
        pd.DataFrame(
            {
                "epsilon": budgets,
                "classifier": name,
                "kind": "attack" if name == made_for else "transfer",
                "accuracy": correct.mean(1),
                "robust_accuracy": np.logical_and.accumulate(correct).mean(1),
                "n_points": len(trial.y),
                "n_stalled": stalled.sum(1),
            }
        )
        for name, correct in zip(classifiers, predicted == trial.y, strict=True)
    ]
    per_point = {f"{name}_label": labels for name, labels in zip(classifiers, predicted, strict=True)}
    return Measurement(pd.concat(tables), {**per_point, "true_label": trial.y, "stalled": stalled})
