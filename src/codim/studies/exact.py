"""A study's baseline: the exact robustness of 1-NN."""

from codim.analysis.measurement import Measurement
from codim.geometry.norms import NormLike
from codim.jobs.radii import exact_nearest_neighbor
from codim.jobs.trial import Trial
from codim.studies.budgets import choose_budgets


def baseline(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    return exact_nearest_neighbor(trial, norm=norm, budgets=choose_budgets(trial.dataset, norm, budgets))
