"""A trained network's adversarial examples: read from the cache, or made again."""

import json
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

import codim
from codim import store
from codim.jobs.trial import NO_NETWORK, Trial
from codim.locations import project_root
from codim.results.planned import FigurePlan, run_module

GRADIENT_ATTACKS = "fgsm", "bim", "pgd"
RADIUS_MEASURE = "codim.jobs.radii:robust_accuracy"


def stored_examples(plan: FigurePlan, path: str, group: str) -> dict[str, NDArray]:
    """The `rows` and `points` of one network in an attack's file. If that is gone, its job runs for this one alone."""
    if (plan.folder / path).exists():
        return _read(plan.folder / path, group)
    job = plan.jobs[path]
    inputs = dict(zip(job["inputs"], plan.require(*job["inputs"].values()), strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        if "networks" in inputs:
            alone = Path(scratch, "network.h5")
            with store.open_file(inputs["networks"], "model") as whole, h5py.File(alone, "w") as part:
                part.attrs.update(whole.attrs)
                whole.copy(group, part)
            inputs["networks"] = alone
        output, script = Path(scratch, "examples.h5"), project_root() / "workflow" / "scripts" / "attack.py"
        description = json.dumps(job | {"inputs": inputs, "output": output}, default=str)
        limits = {}
        if job["threads"] == 1:
            limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
        run_module("codim.jobs", description, plan.folder, str(script), **limits)
        return _read(output, group)


def fresh_examples(trial: Trial, attack: str, eps: float, norm: str, budgets: list[float]) -> NDArray:
    """Make examples by a gradient attack at its defaults, or by the search behind a curve at its `budgets`."""
    given: dict[str, Any] = {"norm": norm, "bounds": trial.dataset.bounds, "fixed": trial.dataset.fixed}
    if attack in GRADIENT_ATTACKS:
        return np.asarray(getattr(codim, attack)(trial.model, trial.x, trial.y, eps, **given))
    if attack == "exact":
        radius = codim.exact_radius(trial.model, trial.x, trial.y, **given)
        distance, witness = radius.upper, radius.witness
    else:
        worst = codim.worst_case(trial.model, trial.x, trial.y, sorted({*budgets, eps}), seed=trial.seed, **given)
        distance, witness = worst.distance, worst.witness
    examples, fooled = trial.x.copy(), np.asarray(distance) <= eps
    examples[fooled] = np.asarray(witness)[fooled]
    return examples


def _read(path: Path, group: str) -> dict[str, NDArray]:
    with store.open_file(path, "adversarial") as file:
        return {name: file[group if group in file else NO_NETWORK][name][...] for name in ("rows", "points")}
