"""The steps that experiments are built from: dataset → networks → examples → evaluation → figure."""

import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codim.attacks.paths import falls_short
from codim.config import Config
from plan.artifact import Artifact, Call, Published, call
from plan.costs import SLOWDOWN_THROUGH_CLEVERHANS, Cost

# Every table has these, empty where they do not apply.
_COLUMNS = ("dataset", "codim", "cover", "optimizer", "adversary", "attack", "norm", "backend", "variant")
_LARGEST_KEPT_BYTES = 100e6
# For each test point: scoring one budget, 1-NN's search included; and a measure that runs attacks of its own.
_PASSES_A_SCORE, _PASSES_A_MEASURE = 6, 500


@dataclass(frozen=True)
class Declaration:
    """A figure: `draw` gets the rows of all `evaluations`, then those that `tabulate` returns.

    `scale` is `paper`, `shortened` (a lighter recipe or sample that still supports verdicts) or `smoke`
    (too small, or too unlike the paper's settings, for a verdict).
    """

    caption: str
    draw: Call
    evaluations: Iterable[Artifact] = ()
    tabulate: Call | None = None
    notes: Sequence[str] = ()
    scale: str = "paper"

    def publish(self, name: str, folder: str) -> Published:
        settings = {
            "draw": self.draw,
            "tabulate": self.tabulate,
            "notes": [note for note in self.notes if note],
        }
        inputs = {f"table{index}": made for index, made in enumerate(self.evaluations)}
        return Published("figure", name, settings, inputs, folder=folder, caption=self.caption, scale=self.scale)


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
    """`test_shape` is (points, features). `source` holds keywords for `make` that cannot change the data."""
    settings = {"make": make, "columns": dict.fromkeys(_COLUMNS) | columns}
    return Artifact("dataset", label, settings, hints={"test_shape": test_shape, "source": source or {}})


def networks(
    data: Artifact,
    label: str,
    architecture: Call,
    fit: Call,
    batches: Sequence[range],
    cost: Cost,
    **columns: Any,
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
    **columns: Any,
) -> Artifact:
    """Adversarial examples for `subject`, a file of networks or a bare dataset. Large files are temporary.

    Unless its `cost` is given, the attack is taken to need so many `passes` for each point and budget.
    """
    settings, inputs = _about(subject, sample, columns)
    points, features = inputs["dataset"].hints["test_shape"]
    size = 4 * min(points, sample or points) * features * len(budgets) * max(1, len(settings["seeds"]))
    settings |= {"attack": attack, "budgets": list(budgets)}
    hints = {"temporary": size > _LARGEST_KEPT_BYTES}
    cost = cost or _passing(subject, sample, passes * len(budgets))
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
    described = {"attack": attack, "norm": norm, "backend": backend}
    path = {} if attack == "fgsm" else {"steps": steps, "step_size": step_size}
    sweep = call("codim.attacks.sweep:gradient_sweep", **described, **path)
    passes = 2 * (1 if attack == "fgsm" else steps) * (SLOWDOWN_THROUGH_CLEVERHANS if backend == "cleverhans" else 1)
    return examples(trained, f"{attack}-l{norm}", sweep, budgets, sample=sample, cost=None, passes=passes, **described)


def evaluation(
    subject: Artifact,
    label: str,
    measure: Call,
    attacks: dict[str, Artifact] | None = None,
    /,
    *,
    sample: int | None = None,
    cost: Cost | None = None,
    **columns: Any,
) -> Artifact:
    """Run `measure` on each network of `subject`. Each of `attacks` reaches it as a keyword."""
    for found in (attacks or {}).values():
        sample = found.settings["sample"]
        columns = {key: value for key, value in found.columns.items() if value is not None} | columns
    settings, inputs = _about(subject, sample, columns)
    settings["measure"] = measure
    inputs |= attacks or {}
    budgets = sum(len(found.settings["budgets"]) for found in (attacks or {}).values())
    cost = cost or _passing(subject, sample, _PASSES_A_SCORE * budgets or _PASSES_A_MEASURE)
    cost = replace(cost, mb=max([cost.mb, *(found.cost.mb for found in (attacks or {}).values())]))
    return Artifact("evaluate", f"{subject.label}-{label}", settings, inputs, cost=cost)


def accuracy(found: Artifact, subject: Artifact | None = None, **options: Any) -> Artifact:
    """The network's and 1-NN's accuracy on `found`; by default, for the networks that it attacked."""
    measure = call("codim.analysis.accuracy:accuracy_under_attack", **options)
    label = f"{found.columns['attack']}-l{found.columns['norm']}-accuracy"
    return evaluation(subject or found.inputs["networks"], label, measure, {"examples": found})


def _passing(subject: Artifact, sample: int | None, passes: float) -> Cost:
    """The cost of so many `passes` of each test point through each of the subject's networks."""
    if subject.stage != "train":
        return subject.cost
    points = subject.inputs["dataset"].hints["test_shape"][0]
    return subject.cost.of_passes(passes * min(points, sample or points) * len(subject.settings["seeds"]))


def _about(
    subject: Artifact, sample: int | None, columns: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Artifact]]:
    """The settings and inputs from which a job builds its trials."""
    settings = {
        "sample": sample,
        "seeds": subject.settings.get("seeds", []),
        "columns": subject.columns | columns,
    }
    if subject.stage in ("dataset", "intake"):
        return settings, {"dataset": subject}
    settings["architecture"] = subject.settings["architecture"]
    return settings, {"dataset": subject.inputs["dataset"], "networks": subject}
