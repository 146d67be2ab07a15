"""The manifold attack on a trial."""

import numpy as np
from numpy.typing import NDArray

from codim.attacks.manifold import manifold_attack
from codim.jobs.trial import Trial


def manifold_sweep(trial: Trial, *, budgets: list[float], steps: int, step_size: float) -> dict[str, NDArray]:
    """Run the attack, and give as `points` (budgets, n, d) each error within the budget, or else the clean point."""
    errors = manifold_attack(trial.model, trial.x, trial.y, steps=steps, step_size=step_size)
    points, found = errors.points.cpu().numpy(), errors.found.cpu().numpy()
    within = found & (np.linalg.norm(points - trial.x, axis=1) <= np.array(budgets)[:, None])
    return {"points": np.where(within[..., None], points, trial.x)}
