"""The networks' robust accuracy, between a certificate and the best attack."""

import copy

import numpy as np
import pandas as pd
import torch

from codim.analysis.curves import radius_curve
from codim.analysis.measurement import Measurement
from codim.attacks.gradient import perturb
from codim.certify.brackets import radius_bracket
from codim.certify.radius import Radius
from codim.certify.relu_bound import certified_radius
from codim.jobs.trial import Trial
from codim.models.classifier import Network


def network_brackets(trial: Trial, *, budgets: list[float], steps: int, step_size: float | None) -> Measurement:
    """L2 `certified` and `worst_case` curves. The true curve lies between them."""
    swept = perturb(trial.model, trial.x, trial.y, budgets, 2, steps=steps, step_size=step_size).points
    found = radius_bracket(trial.model, trial.x, trial.y, others=trial.dataset.x_train, known=swept, seed=trial.seed)
    curves = [
        radius_curve(found, budgets, kind, norm="2", classifier="network") for kind in ("certified", "worst_case")
    ]
    return Measurement(pd.concat(curves), {"lower": found.lower, "upper": found.upper})


def network_certificates(trial: Trial, *, budgets: list[float]) -> Measurement:
    """The L2 `certified` curve alone."""
    network = Network(copy.deepcopy(trial.model).double())
    x, y = network.checked(trial.x, trial.y)
    lower = certified_radius(network.model, x, y, 2, torch.full_like(x[:, 0], 2 * budgets[-1])).cpu().numpy()
    found = Radius.between(lower, lower + np.inf, trial.x * np.nan)
    return Measurement(radius_curve(found, budgets, "certified", norm="2", classifier="network"), {"lower": lower})
