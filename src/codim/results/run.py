"""Load one of a figure's trained networks, with its test points, its rows and its adversarial examples."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from codim import store
from codim.datasets.description import read_dataset
from codim.errors import UserError
from codim.jobs.job import Job
from codim.jobs.trial import Trial
from codim.results.choosing import matching, refuse_several
from codim.results.examples import GRADIENT_ATTACKS, RADIUS_MEASURE, fresh_examples, stored_examples
from codim.results.planned import FigurePlan, plan_of

Place = str | os.PathLike[str]
_OF_A_STATE = "training_points", "statistics"  # they tell apart the snapshots of one run on Adversarial Spheres


def load(
    figure: str,
    /,
    *,
    folder: Place = ".",
    configfile: Place | Sequence[Place] = (),
    config: Mapping[str, Any] | None = None,
    **columns: Any,
) -> Run:
    """Load one trained network of a figure that the workflow has built, as in `load("fig9", codim=100, seed=3)`.

    It comes from the cached files that the present config and code name, so it is never outdated. Of a training run
    with several snapshots, it is the last that fits.

    Args:
        figure: The figure's name.
        folder: The folder that the workflow ran in.
        configfile, config: The config files and the keys that Snakemake was given, if any.
        columns: Values of the columns of the figure's CSV, enough to single out one network.
    """
    if not Path(folder).expanduser().is_dir():
        raise UserError(f"there is no folder {folder}")
    files = [configfile] if isinstance(configfile, str | os.PathLike) else configfile
    plan = plan_of(figure, Path(folder).expanduser().resolve(), [os.fspath(file) for file in files], config or {})
    rows = []
    for path, added in plan.evaluations.items():
        job = plan.jobs[path]
        described = job["settings"]["columns"] | added | {"_evaluation": path, "_networks": job["inputs"]["networks"]}
        rows += [described | {"seed": seed} for seed in job["settings"]["seeds"]]
    what, state = f"the networks of {figure}", {key: columns.pop(key) for key in _OF_A_STATE if key in columns}
    rows = matching(rows, columns, what)
    refuse_several(rows, lambda row: (row["_networks"], row["seed"]), what)
    return Run(plan, rows[0]["_networks"], rows[0]["seed"], state, [row["_evaluation"] for row in rows])


class Run:
    """One trained network of a figure, as `load` returns it.

    Attributes:
        model: The torch module, on the CPU and in evaluation mode.
        x, y: The test points that it was judged on, and their labels.
        dataset, rows: The whole `Dataset`, and the indices of those points in its test set.
        facts: A dict about its training, with the `seed` and the `status`.
        path: The HDF5 file that it is stored in.
    """

    def __init__(
        self, plan: FigurePlan, networks: str, seed: int, state: dict[str, Any], evaluations: list[str]
    ) -> None:
        job, self._plan, self._evaluations = plan.jobs[networks], plan, evaluations
        self.path, data = plan.require(networks, job["inputs"]["dataset"])
        with store.open_file(self.path, "model") as file:
            states = [_facts(group) | {"_name": name} for name, group in file.items() if group.attrs["seed"] == seed]
            self.facts = matching(states, state, "this network's snapshots")[-1]
            weights = store.read_arrays(file[name := self.facts.pop("_name")]["weights"])
        self.model = _architecture(job, plan.folder)
        self.model.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
        self.dataset = read_dataset(data)
        # A smaller sample is part of every larger one, so every attack has examples for the smallest.
        sample = min(filter(None, (plan.jobs[path]["settings"]["sample"] for path in evaluations)), default=None)
        self._trial = Trial(self.dataset, self.model.eval(), sample, self.facts, name)
        self.rows, self.x, self.y = self._trial.rows, self._trial.x, self._trial.y
        self._examples: dict[str, dict[str, NDArray]] = {}

    def __repr__(self) -> str:
        return f"<codim run {self._trial.name} of {self.path.name}, with {len(self.y)} test points>"

    @cached_property
    def table(self) -> pd.DataFrame:
        """The network's rows of the figure's CSV as a DataFrame, with 1-NN's accuracy on its adversarial examples."""
        files = zip(self._evaluations, self._plan.require(*self._evaluations), strict=True)
        table = pd.concat([store.read_table(file).assign(**self._plan.evaluations[path]) for path, file in files])
        own = [table[key] == self.facts[key] for key in ("seed", *_OF_A_STATE) if key in self.facts]
        return table[np.all(own, axis=0)].reset_index(drop=True)

    def examples(self, attack: str | None = None, eps: float | None = None, *, norm: Any = None) -> NDArray[np.float32]:
        """An adversarial example for each point of `x`. An argument that has only one possible value can be left out.

        Args:
            attack: An attack that the figure ran, such as "bim", or the `kind` of one of its curves. "exact" and
                "worst_case" give the nearest error found within `eps`, or else the point itself. A figure that keeps no
                examples also offers "fgsm", "bim" and "pgd", with the library's defaults.
            eps, norm: The attack's budget and norm.
        """
        if self._trial.diverged:
            raise UserError("this retraining diverged, so it has no examples")
        wanted = {key: value for key, value in {"attack": attack, "norm": norm}.items() if value is not None}
        what = "this network's examples"
        offered = matching(self._offered, wanted, what)
        refuse_several(offered, lambda row: (row["attack"], row["norm"], row.get("_path")), what)
        chosen, budgets = offered[0], offered[0]["_budgets"]
        if "_path" not in chosen and eps is not None:  # any budget will do
            return fresh_examples(self._trial, chosen["attack"], eps, chosen["norm"], budgets)
        each = [{"eps": budget, "_index": index} for index, budget in enumerate(budgets)]
        refuse_several(at := matching(each, {} if eps is None else {"eps": eps}, what), lambda row: row["eps"], what)
        if "_path" not in chosen:
            return self.examples(attack, at[0]["eps"], norm=norm)
        if (path := chosen["_path"]) not in self._examples:
            self._examples[path] = stored_examples(self._plan, path, self._trial.name)
        found = self._examples[path]
        return np.asarray(found["points"][at[0]["_index"]][np.searchsorted(found["rows"], self.rows)])

    @cached_property
    def _offered(self) -> list[dict[str, Any]]:
        jobs = self._plan.jobs
        inputs = dict.fromkeys(path for each in self._evaluations for path in jobs[each]["inputs"].values())
        offered = [
            {key: settings["columns"][key] for key in ("attack", "norm")}
            | {"_path": path, "_budgets": settings["budgets"]}
            for path in inputs
            if jobs[path]["stage"] == "attack" and (settings := jobs[path]["settings"])
        ]
        gradient = () if offered else GRADIENT_ATTACKS
        for measure in (jobs[each]["settings"]["measure"] for each in self._evaluations):
            if measure["call"] == RADIUS_MEASURE and "classifier" not in measure["with"]:
                kind = measure["with"].get("kind", "exact")
                shared = {"norm": measure["with"]["norm"], "_budgets": measure["with"]["budgets"]}
                offered += [{"attack": attack} | shared for attack in (kind, *gradient)]
        if not offered:
            raise UserError(
                f"{self._plan.figure} has no examples: `codim.bim(run.model, run.x, run.y, eps)` makes some"
            )
        return offered


def _architecture(job: dict[str, Any], folder: Path) -> nn.Module:
    if str(folder) not in sys.path and not job["settings"]["architecture"]["call"].startswith("codim."):
        sys.path.append(str(folder))
    with chdir(folder), torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they were
        model: nn.Module = Job(Path(job["output"]), {}, job["settings"], {}).function("architecture")()
    return model


def _facts(group: Any) -> dict[str, Any]:
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in group.attrs.items()}
