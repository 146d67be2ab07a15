"""The projection attack on a trial."""

import numpy as np
from numpy.typing import NDArray

from codim.attacks.projection import projection_attack
from codim.geometry.norms import NormLike
from codim.jobs.trial import Trial


def projection_sweep(trial: Trial, *, budgets: list[float], norm: NormLike, candidates: int) -> dict[str, NDArray]:
    """Run the projection attack at each budget, with the first `candidates` test points as its candidates."""
    others, bounds = trial.dataset.x_test[:candidates], trial.dataset.bounds
    found = [projection_attack(trial.model, trial.x, trial.y, others, eps, norm, bounds=bounds) for eps in budgets]
    points, fooled, queries = (np.stack(field) for field in zip(*found, strict=True))
    return {"points": points, "stalled": np.zeros_like(fooled), "queries": queries}
