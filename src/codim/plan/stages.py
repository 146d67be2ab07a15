"""Declare the steps of an experiment: a dataset, networks, their adversarial examples, tables, and a figure."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codim.attacks.paths import falls_short
from codim.config import Config
from codim.config.fields import Section, keys_of
from codim.errors import UserError
from codim.plan.artifact import Artifact, Call, Published, call
from codim.plan.costs import (
    MOST_SECONDS_A_NETWORK_RADIUS,
    PASSES_A_MEASURE,
    PASSES_A_SCORE,
    SECONDS_A_NETWORK_RADIUS,
    SLOWDOWN_LINF,
    SLOWDOWN_THROUGH_CLEVERHANS,
    Cost,
)

_MEASURED = "seed", "status", "kind", "classifier", "epsilon", "accuracy", "loss", "share"


@dataclass(frozen=True)
class Declaration:
    """A figure: `draw` gets the rows of all `evaluations`, then those that `tabulate` returns.

    `scale` is `paper`, `shortened` (a lighter recipe or sample that still supports verdicts) or `smoke`
    (too small, or too unlike the paper's settings, for a verdict). `annotate` may change the joined table first.
    """

    caption: str
    draw: Call
    evaluations: Iterable[Artifact] = ()
    tabulate: Call | None = None
    notes: Sequence[str] = ()
    scale: str = "paper"
    annotate: Call | None = None

    def publish(self, name: str, folder: str) -> Published:
        distinct = {made.name: made for made in self.evaluations}.values()
        inputs = {f"table{index}": made for index, made in enumerate(distinct)}
        added = _distinguishing_columns(inputs)
        described = [*(made.columns for made in inputs.values()), *added.values()]
        settings = {
            "draw": self.draw,
            "tabulate": self.tabulate,
            "notes": [note for note in self.notes if note],
            "added_columns": added,
            "setting_columns": list(dict.fromkeys(column for columns in described for column in columns)),
            **({"annotate": self.annotate} if self.annotate else {}),
        }
        return Published("figure", name, settings, inputs, folder=folder, caption=self.caption, scale=self.scale)


def changed_settings(section: Section, default: Section, *prefixes: str) -> dict[str, tuple[Any, Any]]:
    """The keys under `prefixes` that differ from the default, each with both values."""
    pairs = zip(keys_of(section), keys_of(default), strict=True)
    return {
        key: (ours, theirs) for (key, ours, _), (_, theirs, _) in pairs if ours != theirs and key.startswith(prefixes)
    }


def changes_note(changes: dict[str, tuple[Any, Any]], whose: str) -> str:
    listed = "; ".join(f"{key} {_text(ours)} ({_text(theirs)})" for key, (ours, theirs) in changes.items())
    return f"Settings that differ from {whose} (in brackets): {listed}." if changes else ""


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


def _distinguishing_columns(evaluations: dict[str, Artifact]) -> dict[str, dict[str, Any]]:
    """A further column for each setting that is all that tells some evaluations' rows from others'."""
    alike = defaultdict(list)
    for made in evaluations.values():
        alike[repr(sorted(made.columns.items())), made.settings["measure"]["call"]].append(made)
    keys: dict[str, None] = {}
    for group in alike.values():
        if len({tuple(made.settings["seeds"][:1]) for made in group}) < len(group):  # not only batches of one run
            found = list(map(_all_settings, group))
            keys |= {key: None for each in found for key in each if any(o.get(key) != each[key] for o in found)}
    if not keys:
        return {}
    taken = [
        *_MEASURED,
        *(key.rpartition(".")[2] for key in keys),
        *(name for made in evaluations.values() for name in made.columns),
    ]
    names = {key: f"setting.{key}" if taken.count(short := key.rpartition(".")[2]) > 1 else short for key in keys}
    settings = {name: _all_settings(made) for name, made in evaluations.items()}
    return {name: {column: own.get(key) for key, column in names.items()} for name, own in settings.items()}


def _all_settings(made: Artifact) -> dict[str, Any]:
    """A file's settings and its inputs'. Examples may come from other networks than those scored on them."""
    settings = dict(made.own_settings)
    for name, source in made.inputs.items():
        for key, value in _all_settings(source).items():
            if settings.setdefault(key, value) != value:
                settings[f"{name}.{key}"] = value
    return settings


# Every table has these, empty where they do not apply.
_COLUMNS = ("dataset", "codim", "cover", "optimizer", "adversary", "attack", "norm", "backend", "variant")
NEAREST_NEIGHBOR = {"nearest_neighbor": call("codim.jobs.trial:nearest_neighbor")}
_LARGEST_KEPT_BYTES = 100e6


def device_for(config: Config, *, heavy: bool) -> str:
    """Small networks are faster on one core than on a GPU, so `auto` keeps them there."""
    if config.device != "auto":
        return config.device
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return "auto" if heavy and visible and shutil.which("nvidia-smi") else "cpu"


def reach_note(budgets: Sequence[float], steps: int, step_size: float | None) -> str:
    if step_size is None or not falls_short(max(budgets), steps, step_size):
        return ""
    return f"{steps} steps of {step_size:g} reach only ε = {steps * step_size:g}: beyond it, robustness is overstated."


def dataset(label: str, make: Call, test_shape: tuple[int, int], source: Any = None, **columns: Any) -> Artifact:
    """Declare a dataset, for `Synthetic.networks` to train on.

    Args:
        label: The readable start of its file's name.
        make: A `call` of a function that returns a `Dataset`.
        test_shape: The number of test points and of their features, from which networks and jobs are sized.
        source: Further keywords for `make` that cannot change the data, such as where to download it from.
        columns: Values to add to every row of the tables that come from this data.
    """
    if "engines_off" in columns:
        raise UserError("stages.dataset no longer takes engines_off: remove it. Each job chooses its own engines.")
    settings = {"make": make, "columns": dict.fromkeys(_COLUMNS) | columns}
    hints = {"test_shape": test_shape, "source": source or {}}
    return Artifact("dataset", label, settings, hints=hints)


def networks(
    data: Artifact, label: str, architecture: Call, fit: Call, batches: Sequence[range], cost: Cost, **columns: Any
) -> list[Artifact]:
    """A file for each batch of seeds."""
    settings = {"architecture": architecture, "fit": fit, "columns": data.columns | columns}
    return [
        Artifact(
            "train",
            f"{data.label}-{label}-seeds{seeds[0]}-{seeds[-1]}",
            {**settings, "seeds": list(seeds)},
            {"dataset": data},
            cost=cost,
        )
        for seeds in batches
    ]


def seed_batches(retrainings: int, per_job: int) -> list[range]:
    return [range(first, min(first + per_job, retrainings)) for first in range(0, retrainings, per_job)]


def examples(
    subject: Artifact,
    label: str,
    attack: Call,
    budgets: Sequence[float],
    /,
    *,
    sample: int | None = None,
    cost: Cost | None = None,
    passes: float = 100,
    classifiers: dict[str, Call] | None = None,
    **columns: Any,
) -> Artifact:
    """Declare an attack's adversarial examples. If their file is over 100 MB, it is deleted once it has been used.

    Args:
        subject: One batch of networks from `Synthetic.networks`, or a dataset if the attack needs no network.
        label: The readable part of the file's name.
        attack: A `call` of a function `attack(trial, budgets)`.
        budgets: The sizes of change to attack at.
        sample: How many test points to attack. The default is all.
        cost, passes: The job's time and memory, or else an estimate of its passes for each point and budget.
        classifiers: Further classifiers for the trial, as in `evaluation`.
        columns: Values to add to the rows of its tables. `accuracy` needs `attack` and `norm`.
    """
    settings, inputs = _trial_settings(subject, sample, classifiers, columns)
    points, features = inputs["dataset"].hints["test_shape"]
    size = 4 * min(points, sample or points) * features * len(budgets) * max(1, len(settings["seeds"]))
    settings |= {"attack": attack, "budgets": list(budgets)}
    hints = {"temporary": size > _LARGEST_KEPT_BYTES}
    cost = cost or cost_of_passes(subject, sample, passes * len(budgets))
    at_once = size // max(1, len(settings["seeds"])) // 10**6  # one retraining's points
    cost = replace(cost, mb=max(cost.mb, 1000 + 3 * at_once))
    return Artifact("attack", f"{subject.label}-{label}", settings, inputs, hints, cost)


def gradient_examples(
    trained: Artifact,
    attack: str,
    norm: str,
    budgets: Sequence[float],
    *,
    sample: int | None = None,
    backend: str = "codim",
    steps: int = 1,
    step_size: float | None = None,
) -> Artifact:
    """FGSM, BIM or PGD. FGSM ignores `steps` and `step_size`."""
    described: dict[str, Any] = {"attack": attack, "norm": norm, "backend": backend}
    path = {} if attack == "fgsm" else {"steps": steps, "step_size": step_size}
    sweep = call("codim.jobs.attacking:gradient_sweep", **described, **path)
    passes = 2 * (1 if attack == "fgsm" else steps) * (SLOWDOWN_THROUGH_CLEVERHANS if backend == "cleverhans" else 1)
    if (norm, backend) == ("2", "codim") and trained.cost.shallow:
        passes = 2  # it walks in the first layer's row space, so writing the points is most of the work
    return examples(trained, f"{attack}-l{norm}", sweep, budgets, sample=sample, passes=passes, **described)


def evaluation(
    subject: Artifact,
    label: str,
    measure: Call,
    reads: dict[str, Artifact] | None = None,
    /,
    *,
    sample: int | None = None,
    cost: Cost | None = None,
    classifiers: dict[str, Call] | None = None,
    **columns: Any,
) -> Artifact:
    """Declare a table that comes from running a measure on each network of a batch.

    Args:
        subject: One batch of networks from `Synthetic.networks`, or a dataset if the measure needs no network.
        label: The readable part of the file's name.
        measure: A `call` of a function `measure(trial)` that returns a DataFrame or a `Measurement`.
        reads: Attacks or earlier evaluations, by the keyword under which the measure receives their arrays.
        sample: How many test points to use. The default is all, or as many as those of `reads`.
        cost: The job's time and memory, in place of an estimate.
        classifiers: By name, a `call` of each function that builds a further classifier from the dataset. They join
            `trial.classifiers`; `stages.NEAREST_NEIGHBOR` adds 1-NN.
        columns: Values to add to every row of the table.
    """
    reads = reads or {}
    for found in reads.values():
        sample = found.settings["sample"]
        columns = {key: value for key, value in found.columns.items() if value is not None} | columns
    settings, inputs = _trial_settings(subject, sample, classifiers, columns)
    kinds = {name: "adversarial" if found.stage == "attack" else "evaluation" for name, found in reads.items()}
    settings |= {"measure": measure, "reads": kinds}
    budgets = sum(len(found.settings.get("budgets", ())) for found in reads.values())
    cost = cost or cost_of_passes(subject, sample, PASSES_A_SCORE * budgets or PASSES_A_MEASURE)
    cost = replace(cost, mb=max([cost.mb, *(found.cost.mb for found in reads.values())]))
    return Artifact("evaluate", f"{subject.label}-{label}", settings, inputs | reads, cost=cost)


def accuracy(found: Artifact, subject: Artifact | None = None, **options: Any) -> Artifact:
    """Declare a table of the network's and 1-NN's accuracy on the adversarial examples `found`, at each budget.

    The networks are those that were attacked, unless `subject` gives another batch.
    """
    measure = call("codim.jobs.evaluation:accuracy_under_attack", **options)
    label = f"{found.columns['attack']}-l{found.columns['norm']}-accuracy"
    others = NEAREST_NEIGHBOR if "nearest_neighbor" in options.get("classifiers", NEAREST_NEIGHBOR) else None
    return evaluation(subject or found.inputs["networks"], label, measure, {"examples": found}, classifiers=others)


def exact_cost(trained: Artifact, norm: str = "2", sample: int | None = None) -> Cost:
    """Beyond 200 units a search branches far more, unless the input has only a few dimensions."""
    tested, features = trained.inputs["dataset"].hints["test_shape"]
    points = min(tested, sample or tested) * len(trained.settings["seeds"]) * (1 if norm == "2" else SLOWDOWN_LINF)
    units = trained.settings["architecture"]["with"].get("hidden_units", 100)
    each = SECONDS_A_NETWORK_RADIUS * max(1, units / 100) ** 2 * (max(1, units / 200) ** 3 if features > 3 else 1)
    return Cost(seconds=points * min(each, MOST_SECONDS_A_NETWORK_RADIUS))


def cost_of_passes(subject: Artifact, sample: int | None, passes: float) -> Cost:
    """The cost of so many `passes` of each test point through each of the subject's networks."""
    if subject.stage != "train":
        return subject.cost
    points = subject.inputs["dataset"].hints["test_shape"][0]
    return subject.cost.of_passes(passes * min(points, sample or points) * len(subject.settings["seeds"]))


def _trial_settings(
    subject: Artifact, sample: int | None, classifiers: dict[str, Call] | None, columns: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Artifact]]:
    """The settings and inputs from which a job builds its trials."""
    settings = {
        "sample": sample,
        "classifiers": classifiers or {},
        "seeds": subject.settings.get("seeds", []),
        "columns": subject.columns | columns,
    }
    if subject.stage in ("dataset", "intake"):
        return settings, {"dataset": subject}
    settings["architecture"] = subject.settings["architecture"]
    return settings, {"dataset": subject.inputs["dataset"], "networks": subject}
