"""Load one of a figure's trained networks, with its test points, its rows and its adversarial examples."""

import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

import codim
from codim.cache import store
from codim.datasets.description import read_dataset
from codim.errors import UserError
from codim.jobs.job import Job
from codim.jobs.trial import NO_NETWORK, Trial
from codim.locations import project_root


def matching[Row: Mapping[str, Any]](rows: Sequence[Row], wanted: Mapping[str, Any], what: str) -> list[Row]:
    """The rows that have all the `wanted` values. `what` names them in an error."""
    known = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    if unknown := [key for key in wanted if not any(key in row for row in rows)]:
        listed = ", ".join(key for key in known if not key.startswith("_"))
        raise UserError(f"None of {what} has a column {unknown[0]}. They have {listed}.")
    left = list(rows)
    chosen: list[str] = []
    for key, value in wanted.items():
        if not (fitting := [row for row in left if same(row.get(key), value)]):
            among = f" with {', '.join(chosen)}" if chosen else ""
            raise UserError(f"None of {what}{among} has {key}={value!r}. They have {values_of(left, key)}.")
        left = fitting
        chosen.append(f"{key}={value!r}")
    return left


def refuse_several[Row: Mapping[str, Any]](rows: Sequence[Row], identity: Callable[[Row], Hashable], what: str) -> None:
    """Refuse rows that are about more than one thing, and name the columns that tell the things apart."""
    things: dict[Hashable, list[Row]] = {}
    for row in rows:
        things.setdefault(identity(row), []).append(row)
    if len(things) > 1:
        keys = [key for key in dict.fromkeys(key for row in rows for key in row) if not key.startswith("_")]
        telling = [key for key in keys if len({values_of(each, key) for each in things.values()}) > 1]
        choices = "; ".join(f"{key} from {values_of(rows, key)}" for key in telling)
        raise UserError(f"That fits {len(things)} of {what}. Choose {choices}.")


def same(ours: Any, given: Any) -> bool:
    """Whether two values agree. A norm is 2 or "2", and a budget may have lost its last bits in a table."""
    if not all(isinstance(each, str) or each is None or not hasattr(each, "__len__") for each in (ours, given)):
        return False
    try:
        return math.isclose(float(ours), float(given), rel_tol=1e-9)
    except TypeError, ValueError:
        return ours == given or (ours in (None, "") and given in (None, ""))


def values_of(rows: Sequence[Mapping[str, Any]], key: str) -> str:
    values = list(dict.fromkeys(row.get(key) for row in rows))
    if len(values) > 3 and all(type(value) is int for value in values):
        values.sort(key=lambda value: value or 0)
        if values == list(range(values[0] or 0, (values[-1] or 0) + 1)):
            return f"{values[0]} to {values[-1]}"
    return ", ".join(map(repr, values))


@dataclass(frozen=True)
class FigurePlan:
    """A figure's plan: each file's description in `jobs`, and the columns that it adds to its `evaluations`."""

    folder: Path
    figure: str
    evaluations: dict[str, dict[str, Any]]
    jobs: dict[str, dict[str, Any]]
    options: str  # those that give Snakemake the same config
    stamps: dict[str, tuple[int, int] | None]

    def require(self, *paths: str) -> list[Path]:
        """The files' places, or an error that says what to run."""
        if missing := [path for path in paths if not (self.folder / path).exists()]:
            command = f"snakemake {shlex.join(missing)} --cores all {self.options}".strip()
            status = f"codim status {self.figure} {self.options}".strip()
            message = (
                f"This part of {self.figure} is not built with the present config and code. In {self.folder}, "
                f"`{status}` says what the whole figure needs, and this builds the part alone:\n  {command}"
            )
            if (self.folder / self.figure).exists():
                message += (
                    "\nIf you drew it with --configfile or --config, give `load` the same `configfile` or `config`."
                )
            raise UserError(message)
        return [self.folder / path for path in paths]


_known: dict[tuple[Path, str], FigurePlan] = {}


def plan_of(figure: str, folder: Path, configfiles: Sequence[str], overrides: Mapping[str, Any]) -> FigurePlan:
    """A figure's plan. Planning takes a second, so it is kept until one of the files behind it changes."""
    question = json.dumps({"figure": figure, "configfiles": configfiles, "overrides": overrides}, default=_plain)
    if (known := _known.get((folder, question))) and known.stamps == _stamps(folder, known.stamps):
        return known
    answer = json.loads(run_module("codim.results.lookup", question, folder))
    if "error" in answer:
        raise UserError(answer["error"])
    options = ["--configfile", *configfiles] if configfiles else []
    if overrides:
        options += ["--config", *(f"{key}={json.dumps(value, default=_plain)}" for key, value in overrides.items())]
    stamps = _stamps(folder, answer.pop("read"))
    _known[folder, question] = FigurePlan(folder, **answer, options=shlex.join(options), stamps=stamps)
    return _known[folder, question]


def run_module(module: str, given: str, folder: Path, *arguments: str, **variables: str) -> str:
    """What `python -m module` prints in `folder`, when it reads `given`."""
    places = [str(Path(place).absolute()) for place in os.environ.get("PYTHONPATH", "").split(os.pathsep) if place]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(places)} | variables
    command = [sys.executable, "-P", "-m", module, *arguments]
    done = subprocess.run(command, input=given, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(done.stderr.strip().removeprefix("Error: "))
    return done.stdout


def _stamps(folder: Path, files: Iterable[str]) -> dict[str, tuple[int, int] | None]:
    states = {file: (folder / file).stat() if (folder / file).exists() else None for file in files}
    return {file: state and (state.st_ino, state.st_ctime_ns) for file, state in states.items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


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
