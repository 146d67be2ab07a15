"""The angles between perturbations and the normal space (section 8.2)."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.measurement import Examples, Measurement
from codim.geometry.manifolds import Manifold
from codim.jobs.trial import Trial

BIN_EDGES = np.arange(0, 91, 2)  # degrees


def perturbation_angles(trial: Trial, examples: Examples, *, manifold: Callable[[], Manifold]) -> Measurement:
    """The histogram for the perturbations at the largest budget."""
    return _histogram(manifold().angle_to_normal_space(trial.x, examples["points"][-1] - trial.x))


def random_angles(trial: Trial, *, manifold: Callable[[], Manifold]) -> Measurement:
    """The control: the histogram for uniformly random directions at the same points."""
    directions = np.random.default_rng(trial.seed).standard_normal(trial.x.shape)
    return _histogram(manifold().angle_to_normal_space(trial.x, directions))


def _histogram(angles: NDArray) -> Measurement:
    """Shares are of the points that moved: one that stalled has no angle."""
    moved = angles[~np.isnan(angles)]
    table = pd.DataFrame(
        {
            "angle_low": BIN_EDGES[:-1],
            "angle_high": BIN_EDGES[1:],
            "share": np.histogram(moved, BIN_EDGES)[0] / (len(moved) or np.nan),
            "n_points": len(angles),
            "n_stalled": len(angles) - len(moved),
        }
    )
    return Measurement(table, {"angle": angles.astype(np.float32)})
