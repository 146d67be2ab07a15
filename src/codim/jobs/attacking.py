"""The attack stage, and the gradient attacks that it most often runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.attacks.gradient import Backend, perturb
from codim.geometry.norms import NormLike, as_norm
from codim.geometry.threat import box_around
from codim.jobs.job import Contract, Job, as_numbers
from codim.jobs.trial import Trial
from codim.models.classifier import as_network

_ROUNDING = 1e-5  # of a point's size: float32 attacks overshoot by less


def examples_of(job: Job, trial: Trial) -> dict[str, Any]:
    """The arrays of the job's attack on this trial."""
    attack, budgets = Contract.of(job, "attack", "attack"), job.settings["budgets"]
    found = attack(trial, budgets=budgets)
    if attack.users:
        found = _check_examples(attack, found, trial, budgets, str(job.settings["columns"].get("norm")))
    return {"epsilon": budgets, "rows": trial.rows, **found}


def _check_examples(attack: Contract, given: Any, trial: Trial, budgets: list[float], norm: str) -> dict[str, NDArray]:
    attack.require(isinstance(given, Mapping) and "points" in given, 'return a dict that holds "points"', given)
    shape = len(budgets), *trial.x.shape
    found = {"stalled": np.zeros(shape[:2], bool)} | {key: as_numbers(attack, key, each) for key, each in given.items()}
    for key, wanted in (("points", shape), ("stalled", shape[:2])):
        attack.require(found[key].shape == wanted, f"give {key} of the shape {wanted}", found[key].shape)
    x = trial.x.reshape(len(trial.x), -1)
    low, high = box_around(trial.x, trial.dataset.bounds, trial.dataset.fixed)
    for eps, points in zip(budgets, found["points"].reshape(len(budgets), *x.shape), strict=True):
        attack.require(np.isfinite(points).all(), "give finite points")
        inside = np.abs(points - points.clip(low, high)) <= _ROUNDING * (1 + np.abs(x))
        attack.require(inside.all(), "keep to the dataset's bounds and fixed features")
        if norm in ("2", "inf"):
            moved, size = (np.linalg.norm(each, float(norm), axis=1) for each in (points - x, x))
            within, farthest = moved <= eps + _ROUNDING * (eps + size), f"a point {moved.max(initial=0):g} away"
            attack.require(within.all(), f"keep within the budget {eps:g} in the norm {norm}", farthest)
    return found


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
