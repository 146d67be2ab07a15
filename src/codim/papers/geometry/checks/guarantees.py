"""1-NN's exact curve on the synthetic data, beside what Theorem 3 promises for it."""

import numpy as np

from codim.analysis.measurement import Measurement
from codim.datasets.dataset import Dataset
from codim.jobs.radii import robust_accuracy
from codim.jobs.trial import Trial


def exact_with_guarantee(trial: Trial, *, budgets: list[float], reach: float, cover: float | None) -> Measurement:
    """1-NN's exact curve, and the L2 budget up to which Theorem 3 rules out errors. Circles' cover is measured."""
    measured = robust_accuracy(trial, norm="2", budgets=budgets, classifier="nearest_neighbor")
    measured.table["guarantee"] = max(0, reach - (cover or circles_cover(trial.dataset)) / 2)
    return measured


def circles_cover(dataset: Dataset) -> float:
    """The exact δ: the chord from the middle of a circle's widest gap to its end."""
    chords = []
    for label in (0, 1):
        first, second = dataset.x_train[dataset.y_train == label, :2].astype(float).T
        angles = np.sort(np.arctan2(second, first))
        widest = np.diff(angles, append=angles[0] + 2 * np.pi).max()
        chords.append(2 * np.hypot(first, second).max() * np.sin(widest / 4))
    return float(max(chords))
