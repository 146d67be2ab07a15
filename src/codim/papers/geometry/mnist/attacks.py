"""The attack on nearest neighbours and the projection attack, on a trial."""

import numpy as np
from numpy.typing import NDArray

from codim.attacks.projection import neighbor_attack, projection_attack
from codim.geometry.norms import NormLike
from codim.jobs.trial import Trial
from codim.progress import Progress


def neighbor_sweep(trial: Trial, *, budgets: list[float], norm: NormLike, k: int, steps: int) -> dict[str, NDArray]:
    nn, bounds = trial.classifiers["nearest_neighbor"].model, trial.dataset.bounds
    progress, found = Progress("budgets", len(budgets)), []
    for eps in budgets:
        found.append(neighbor_attack(nn, trial.x, trial.y, eps, norm, k=k, steps=steps, bounds=bounds))
        progress.advance()
    return {"points": np.stack(found), "stalled": np.zeros((len(budgets), len(trial.y)), bool)}


def projection_sweep(trial: Trial, *, budgets: list[float], norm: NormLike, candidates: int) -> dict[str, NDArray]:
    """Run the projection attack at each budget, with the first `candidates` test points as its candidates."""
    others, bounds = trial.dataset.x_test[:candidates], trial.dataset.bounds
    found = [projection_attack(trial.model, trial.x, trial.y, others, eps, norm, bounds=bounds) for eps in budgets]
    points, fooled, queries = (np.stack(field) for field in zip(*found, strict=True))
    return {"points": points, "stalled": np.zeros_like(fooled), "queries": queries}
