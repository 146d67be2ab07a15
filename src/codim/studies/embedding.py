"""The paper's Figure 9 on a user's data."""

from dataclasses import replace

import pandas as pd

from codim.analysis.measurement import Measurement
from codim.geometry.norms import NormLike
from codim.jobs.accuracy import accuracy_under_attack
from codim.jobs.baseline import nearest_neighbor
from codim.jobs.sweep import gradient_sweep
from codim.jobs.trial import Trial
from codim.studies.budgets import choose_budgets
from codim.studies.networks import pad_dimensions


def figure_nine(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    """FGSM and BIM on a network that was trained in extra dimensions, with 1-NN on the same points."""
    budgets = choose_budgets(trial.dataset, norm, budgets)
    data = pad_dimensions(trial.dataset, int(trial.facts["codim"]))
    trial, tables = replace(trial, dataset=data, others={"nearest_neighbor": nearest_neighbor(data)}), []
    for attack in ("fgsm", "bim"):
        found = gradient_sweep(trial, attack=attack, norm=norm, budgets=budgets, steps=30)
        judged = accuracy_under_attack(trial, {"epsilon": budgets, **found})
        tables.append(judged.table.assign(attack=attack, norm=norm))
    return Measurement(pd.concat(tables))
