"""How far, in L2, the inner sphere is from an L∞-robust network's boundary (section 4)."""

import numpy as np
import pandas as pd
import torch

from codim.analysis.measurement import Measurement
from codim.analysis.radii import radius_curve
from codim.attacks.gradient import checked_points
from codim.certify.brackets import radius_bracket
from codim.certify.relu_bound import margin_bounds
from codim.geometry.linf_axis import distance_to_linf_axis
from codim.trial import Trial

_RANDOM_POINTS = 200


def l2_radii(trial: Trial, *, budgets: list[float], trained_eps: float) -> Measurement:
    """Curves for the poles and for random points: the network's, and the L∞ decision axis's own.

    `certified_linf` is the share of test points certified at the L∞ budget of training.
    """
    identity = np.eye(trial.x.shape[1], dtype=np.float32)
    starts = {
        "poles": np.concatenate([identity, -identity]),
        "random": trial.x[trial.y == 0][:_RANDOM_POINTS],
    }
    with torch.no_grad():
        bounds = margin_bounds(trial.model, *checked_points(trial.model, trial.x, trial.y, None), trained_eps, "inf")
    outer, curves = trial.x[trial.y == 1], []
    per_point: dict[str, np.ndarray] = {}
    for points, x in starts.items():
        found = radius_bracket(trial.model, x, np.zeros(len(x), int), others=outer, seed=trial.seed)
        per_point |= {f"{points}_lower": found.lower, f"{points}_upper": found.upper}
        for classifier, kind, radius in (
            ("network", "worst_case", found.upper),
            ("linf_axis", "exact", distance_to_linf_axis(x)),
        ):
            summary = {"median_radius": np.median(radius), "least_radius": radius.min()}
            curves.append(radius_curve(radius, budgets, points=points, classifier=classifier, kind=kind, **summary))
    certified = float((bounds.amin(1) > 0).float().mean())
    return Measurement(pd.concat(curves).assign(norm="2", certified_linf=certified), per_point)
