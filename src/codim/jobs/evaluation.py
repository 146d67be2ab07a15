"""The evaluation stage, and the accuracy on adversarial examples that it most often measures."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from codim.analysis.measurement import Examples, Measurement
from codim.cache import store
from codim.jobs.job import Contract, Job, as_numbers
from codim.jobs.trial import NO_NETWORK, Trial, trials


def evaluate_batch(job: Job) -> None:
    """Measure each trial. Each further input, an attack or an evaluation, gives the measure that trial's arrays."""
    measure = Contract.of(job, "measure", "measure")
    with ExitStack() as stack:
        earlier = {
            name: stack.enter_context(store.open_file(job.inputs[name], kind))
            for name, kind in job.settings["reads"].items()
        }
        file, tables = stack.enter_context(job.create("evaluation", job.settings["seeds"])), []
        for trial in trials(job):
            table = pd.DataFrame(index=[0])  # a diverged retraining leaves one row, which says so
            shared = {**job.settings["columns"], "status": "ok", **trial.facts}
            if not trial.diverged:
                arrays = {name: found.get(trial.name, found.get(NO_NETWORK)) for name, found in earlier.items()}
                measured, group = _check_measurement(measure, measure(trial, **arrays)), file.create_group(trial.name)
                known = {key: value for key, value in job.settings["columns"].items() if value is not None}
                measure.require_kept(known | {"seed": trial.seed} if trial.facts else known, dict(measured.table))
                store.write_arrays(group, {"rows": trial.rows, **measured.per_point}, compression="gzip")
                group.attrs["model"], table = shared.get("model") or "", measured.table
            tables.append(pd.DataFrame({**shared, **table.reset_index(drop=True)}, index=range(len(table))))
        store.write_table(file, pd.concat(tables))


def _check_measurement(measure: Contract, given: Any) -> Measurement:
    """Refuse what would be stored as text, or not at all."""
    given = Measurement(given) if isinstance(given, pd.DataFrame) else given
    measure.require(isinstance(given, Measurement), "return a pandas.DataFrame or a Measurement", given)
    if not measure.users:
        return given
    table, per_point = given.table, given.per_point
    measure.require(isinstance(table, pd.DataFrame), "give a pandas.DataFrame as its table", table)
    measure.require(isinstance(per_point, Mapping), "give a dict of arrays as per_point", per_point)
    for name in (*table.columns, *per_point):
        measure.require(isinstance(name, str) and name.strip(".") and "/" not in name, "name with text", repr(name))
    measure.require(table.columns.is_unique, "name each column once")
    for name, column in table.loc[:, table.dtypes == "object"].items():
        for cell in column.dropna():
            measure.require(isinstance(cell, str | Real | np.bool_), f"give numbers or text in column {name}", cell)
    arrays = {name: np.atleast_1d(as_numbers(measure, name, value)) for name, value in per_point.items()}
    return Measurement(table.infer_objects(), arrays)


def accuracy_under_attack(
    trial: Trial,
    examples: Examples | None = None,
    *,
    made_for: str = "network",
    classifiers: Sequence[str] | None = None,
) -> Measurement:
    """A row per classifier and budget; without `examples`, on the clean points.

    `accuracy` is on that budget's points, and can rise where an attack overshoots. `robust_accuracy`
    counts the points that are right at every budget so far, and never rises.
    """
    classifiers = classifiers or list(trial.classifiers)
    if examples is None:
        examples = {"epsilon": [0.0], "points": trial.x[None], "stalled": np.zeros((1, len(trial.y)), bool)}
    budgets, stalled = np.asarray(examples["epsilon"]), np.asarray(examples["stalled"])
    predicted = np.empty((len(classifiers), len(budgets), len(trial.y)), np.int32)
    for budget in range(len(budgets)):
        points = examples["points"][budget]
        predicted[:, budget] = [trial.classifiers[name].predict(points) for name in classifiers]
    tables = [
        pd.DataFrame(
            {
                "epsilon": budgets,
                "classifier": name,
                "kind": "attack" if name == made_for else "transfer",
                "accuracy": correct.mean(1),
                "robust_accuracy": np.logical_and.accumulate(correct).mean(1),
                "n_points": len(trial.y),
                "n_stalled": stalled.sum(1),
            }
        )
        for name, correct in zip(classifiers, predicted == trial.y, strict=True)
    ]
    per_point = {f"{name}_label": labels for name, labels in zip(classifiers, predicted, strict=True)}
    return Measurement(pd.concat(tables), {**per_point, "true_label": trial.y, "stalled": stalled})
