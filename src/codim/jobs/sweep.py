"""A gradient attack on a trial at each of several budgets."""

from numpy.typing import NDArray

from codim.attacks.gradient import perturb
from codim.attacks.reference import Backend
from codim.geometry.norms import NormLike, as_norm
from codim.jobs.trial import Trial
from codim.models.classifier import as_network


def gradient_sweep(
    trial: Trial,
    *,
    attack: str,
    norm: NormLike,
    budgets: list[float],
    steps: int = 1,
    step_size: float | None = None,
    backend: Backend = "codim",
) -> dict[str, NDArray]:
    """Run the `attack` fgsm, bim or pgd. Returns `points` (budgets, n, ...) and `stalled` (budgets, n)."""
    if attack == "fgsm":
        # The longest step, projected, serves every budget with one gradient, unless a box bends it.
        bent = as_norm(norm) == 2 and not (trial.dataset.bounds is None and trial.dataset.fixed is None)
        steps, step_size = 1, None if bent else budgets[-1]
    found = perturb(
        as_network(trial.classifiers["network"]),
        trial.x,
        trial.y,
        budgets,
        norm,
        steps=steps,
        step_size=step_size,
        bounds=trial.dataset.bounds,
        fixed=trial.dataset.fixed,
        seed=trial.seed if attack == "pgd" else None,
        backend=backend,
    )
    return {"points": found.points.cpu().numpy(), "stalled": found.stalled.cpu().numpy()}
