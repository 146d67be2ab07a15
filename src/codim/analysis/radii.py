"""Accuracy curves from each point's robustness radius."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from codim.analysis.accuracy import nearest_neighbor_on
from codim.analysis.measurement import Measurement
from codim.attacks.gradient import checked_points, perturb
from codim.certify.brackets import radius_bracket
from codim.certify.relu_bound import certified_radius
from codim.geometry.norms import NormLike
from codim.trial import Trial


def radius_curve(radius: NDArray, budgets: list[float], **columns: Any) -> pd.DataFrame:
    """The share of points whose radius is beyond each budget. A tie, or an unknown radius, is not."""
    beyond = radius > np.array(budgets)[:, None] * (1 + 1e-6)
    return pd.DataFrame({"epsilon": budgets, **columns, "accuracy": beyond.mean(1), "n_points": len(radius)})


def exact_nearest_neighbor(trial: Trial, *, norm: NormLike, budgets: list[float]) -> Measurement:
    from codim.certify.exact import exact_radius  # the networks' jobs do without its solvers

    found = exact_radius(nearest_neighbor_on(trial.dataset), trial.x, trial.y, norm, trial.dataset.bounds)
    described = {
        "norm": norm,
        "classifier": "nearest_neighbor",
        "kind": "exact",
        "n_failed": found.failed.sum(),
    }
    return Measurement(radius_curve(found.radius, budgets, **described), {"radius": found.radius})


def network_brackets(trial: Trial, *, budgets: list[float], steps: int, step_size: float | None) -> Measurement:
    """L2 `certified` and `worst_case` curves. The true curve lies between them."""
    swept = perturb(trial.model, trial.x, trial.y, budgets, 2, steps=steps, step_size=step_size).points
    found = radius_bracket(trial.model, trial.x, trial.y, others=trial.dataset.x_train, known=swept, seed=trial.seed)
    ends = {"certified": found.lower, "worst_case": found.upper}
    curves = [radius_curve(ends[kind], budgets, norm="2", classifier="network", kind=kind) for kind in ends]
    return Measurement(pd.concat(curves), {"lower": found.lower, "upper": found.upper})


def network_certificates(trial: Trial, *, budgets: list[float]) -> Measurement:
    """The L2 `certified` curve alone."""
    model = copy.deepcopy(trial.model).double()
    x, y = checked_points(model, trial.x, trial.y, None)
    lower = certified_radius(model, x, y, 2, torch.full_like(x[:, 0], 2 * budgets[-1])).cpu().numpy()
    return Measurement(radius_curve(lower, budgets, norm="2", classifier="network", kind="certified"), {"lower": lower})
