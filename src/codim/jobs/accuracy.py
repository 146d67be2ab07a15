"""Accuracy of a trial's classifiers on adversarial examples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from codim.analysis.measurement import Examples, Measurement
from codim.jobs.trial import Trial


def accuracy_under_attack(
    trial: Trial,
    examples: Examples | None = None,
    *,
    made_for: str = "network",
    classifiers: Sequence[str] | None = None,
) -> Measurement:
    """A row per classifier and budget; without `examples`, on the clean points.

    `accuracy` is on that budget's points, and can rise where an attack overshoots. `robust_accuracy`
    counts the points that are right at every budget so far, and never rises.
    """
    classifiers = classifiers or list(trial.classifiers)
    if examples is None:
        examples = {"epsilon": [0.0], "points": trial.x[None], "stalled": np.zeros((1, len(trial.y)), bool)}
    budgets, stalled = np.asarray(examples["epsilon"]), np.asarray(examples["stalled"])
    predicted = np.empty((len(classifiers), len(budgets), len(trial.y)), np.int32)
    for budget in range(len(budgets)):
        points = examples["points"][budget]
        predicted[:, budget] = [trial.classifiers[name].predict(points) for name in classifiers]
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
