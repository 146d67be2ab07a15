"""How far, in L2, the inner sphere is from an L∞-robust network's boundary (section 4)."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import bdtr

from codim.analysis.curves import radius_curve
from codim.analysis.measurement import Measurement
from codim.certify.brackets import exact_radius
from codim.certify.radius import Radius
from codim.certify.relu_bound import margin_bounds
from codim.geometry.linf_axis import distance_to_linf_axis
from codim.jobs.trial import Trial

_RANDOM_POINTS = 200


def l2_radii(trial: Trial, *, budgets: list[float], trained_eps: float, effort: float) -> Measurement:
    """Curves for the poles and for random points: the network's, and the L∞ decision axis's own.

    `certified_linf` is the share of test points certified at the L∞ budget of training. Where the search
    leaves points open, the true median lies between `median_lower` and `median_radius`. From `median_sample_low`
    to `median_sample_high` is a 95% interval over the points for `median_radius`.
    """
    identity = np.eye(trial.x.shape[1], dtype=np.float32)
    starts = {"poles": np.concatenate([identity, -identity]), "random": trial.x[trial.y == 0][:_RANDOM_POINTS]}
    with torch.no_grad():
        bounds = margin_bounds(trial.model, *trial.classifiers["network"].checked(trial.x, trial.y), trained_eps, "inf")
    curves = []
    per_point: dict[str, np.ndarray] = {}
    for points, x in starts.items():
        found = exact_radius(trial.classifiers["network"], x, np.zeros(len(x), int), effort=effort)
        per_point |= {f"{points}_lower": found.lower, f"{points}_upper": found.upper}
        to_axis = distance_to_linf_axis(x)
        axis = Radius.between(to_axis, to_axis, x * np.nan)
        for classifier, radius in (("network", found), ("linf_axis", axis)):
            summary = {"median_radius": np.median(radius.upper), "least_radius": radius.upper.min()}
            summary |= {"median_lower": np.median(radius.lower), "n_unsolved": (~radius.exact).sum()}
            # The poles are no sample: all of them are measured.
            low, high = median_interval(radius.upper) if points == "random" else [summary["median_radius"]] * 2
            summary |= {"median_sample_low": low, "median_sample_high": high}
            curves.append(radius_curve(radius, budgets, "exact", points=points, classifier=classifier, **summary))
    certified = float((bounds.amin(1) > 0).float().mean())
    return Measurement(pd.concat(curves).assign(norm="2", certified_linf=certified), per_point)


def median_interval(radii: NDArray) -> tuple[float, float]:
    """The order statistics that hold the median at least 95% of the time. Under six radii have none."""
    rank = int(np.sum(bdtr(np.arange(len(radii)), len(radii), 0.5) <= 0.025))
    ordered = np.concatenate([[0], np.sort(radii), [np.inf]])
    return float(ordered[rank]), float(ordered[-1 - rank])
