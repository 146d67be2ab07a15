"""A study's measures of networks."""

from dataclasses import replace

import numpy as np
import pandas as pd

from codim.analysis.accuracy import accuracy_under_attack
from codim.analysis.measurement import Measurement
from codim.analysis.radii import radius_curve
from codim.attacks.sweep import gradient_sweep
from codim.attacks.worst_case import worst_case
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.models.logits import predict
from codim.models.user_model import adapt_model, load_model
from codim.runtime import flushed_denormals, select_device
from codim.study.budgets import choose_budgets
from codim.study.intake import Description
from codim.study.networks import embedded
from codim.trial import Trial

_PROBED_ROWS = 2000


def trained_worst_case(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    return _worst_case(replace(trial, dataset=embedded(trial.dataset)), norm, budgets)


def given_worst_case(
    trial: Trial,
    *,
    model: str,
    weights: str | None,
    described_in: str,
    device: str,
    norm: NormLike,
    budgets: list[float] | None,
) -> Measurement:
    """`described_in` is the dataset's file."""
    description = Description.read(described_in)
    units = (description.centre, description.spread) if description.centre and description.spread else None
    network = adapt_model(load_model(model, weights), trial.dataset.x_train, len(description.classes), units)
    try:
        with flushed_denormals():
            return _worst_case(replace(trial, network=network.to(select_device(device))), norm, budgets)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise UserError(f"attacking the model failed: {error}") from error


def _worst_case(trial: Trial, norm: NormLike, given: list[float] | None) -> Measurement:
    data, budgets = trial.dataset, choose_budgets(trial.dataset, norm, given)
    others = data.x_train[:: 1 + len(data.x_train) // _PROBED_ROWS]
    found = worst_case(trial.model, trial.x, trial.y, budgets, norm, bounds=data.bounds, others=others)
    fooled, mistaken_for = np.isfinite(found.distance), np.full(len(trial.y), -1)
    mistaken_for[fooled] = predict(trial.model, found.witness[fooled])
    table = radius_curve(found.distance, budgets, norm=norm, classifier="network", kind="worst_case")
    table["gradient_accuracy"] = radius_curve(found.gradient_distance, budgets)["accuracy"]
    table["n_stalled"] = found.stalled.sum()
    witness = found.witness.reshape(len(fooled), -1)
    return Measurement(table, {"distance": found.distance, "witness": witness, "mistaken_for": mistaken_for})


def figure_nine(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    """FGSM and BIM on a network that was trained in extra dimensions, with 1-NN on the same points."""
    budgets = choose_budgets(trial.dataset, norm, budgets)
    trial, tables = replace(trial, dataset=embedded(trial.dataset, int(trial.facts["codim"]))), []
    for attack in ("fgsm", "bim"):
        found = gradient_sweep(trial, attack=attack, norm=norm, budgets=budgets, steps=30)
        judged = accuracy_under_attack(trial, {"epsilon": budgets, **found})
        tables.append(judged.table.assign(attack=attack, norm=norm))
    return Measurement(pd.concat(tables))
