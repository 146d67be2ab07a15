"""A study's measures of networks."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import nn

from codim.analysis.curves import radius_curve
from codim.analysis.measurement import Measurement
from codim.attacks.worst_case import worst_case
from codim.certify.brackets import attacked
from codim.certify.exact import solved
from codim.certify.radius import Radius
from codim.datasets.dataset import Dataset
from codim.datasets.intake import Description
from codim.errors import UserError
from codim.fingerprints import fingerprint
from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat
from codim.jobs.accuracy import accuracy_under_attack
from codim.jobs.baseline import nearest_neighbor
from codim.jobs.sweep import gradient_sweep
from codim.jobs.trial import Trial
from codim.models.user_model import adapt_model, load_model
from codim.runtime import flushed_denormals, select_device
from codim.studies.budgets import choose_budgets
from codim.studies.networks import embedded

_PROBED_ROWS = 2000


def trained_worst_case(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    return _worst_case(replace(trial, dataset=embedded(trial.dataset)), "network", norm, budgets)


def given_model(
    dataset: Dataset, *, model: str, weights: str | None, state: str | None, described_in: str, device: str
) -> nn.Module:
    """The user's model, if it still has the fingerprint `state`. `described_in` is the dataset's file."""
    description, network = Description.read(described_in), load_model(model, weights)
    if state and fingerprint(network) != state:
        raise UserError(
            "the model is not the one that was planned for: a file that it reads has changed, or its function gives "
            "other weights each time. Run the command again; seed the function, or pass --weights."
        )
    units = (description.centre, description.spread) if description.centre and description.spread else None
    return adapt_model(network, dataset.x_train, len(description.classes), units).to(select_device(device))


def given_worst_case(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    try:
        with flushed_denormals():
            return _worst_case(trial, "given", norm, budgets)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise UserError(f"attacking the model failed: {error}") from error


def _worst_case(trial: Trial, name: str, norm: NormLike, given: list[float] | None) -> Measurement:
    data, budgets = trial.dataset, choose_budgets(trial.dataset, norm, given)
    others = data.x_train[:: 1 + len(data.x_train) // _PROBED_ROWS]
    classifier, threat = trial.classifiers[name], Threat.around(trial.x, norm, data.bounds)
    if found := solved(classifier, trial.x, trial.y, threat):
        found, about_attacks = attacked(found, classifier, trial.x, trial.y, threat, others), {}
    else:
        worst = worst_case(classifier, trial.x, trial.y, budgets, norm, bounds=data.bounds, others=others)
        found, by_gradients = (
            Radius.between(np.zeros_like(upper), upper, worst.witness)
            for upper in (worst.distance, worst.gradient_distance)
        )
        gradient_accuracy = radius_curve(by_gradients, budgets, "worst_case")["accuracy"]
        about_attacks = {"gradient_accuracy": gradient_accuracy, "n_stalled": worst.stalled.sum()}
    table = radius_curve(found, budgets, "worst_case", norm=norm, classifier="network").assign(**about_attacks)
    if not about_attacks:
        table["kind"] = np.where(table["n_open"], "worst_case", "exact")
    fooled, mistaken_for = np.isfinite(found.upper), np.full(len(trial.y), -1)
    mistaken_for[fooled] = classifier.predict(found.witness[fooled])
    witness = found.witness.reshape(len(fooled), -1)
    per_point = {"lower": found.lower, "distance": found.upper, "witness": witness, "mistaken_for": mistaken_for}
    return Measurement(table, per_point)


def figure_nine(trial: Trial, *, norm: NormLike, budgets: list[float] | None) -> Measurement:
    """FGSM and BIM on a network that was trained in extra dimensions, with 1-NN on the same points."""
    budgets = choose_budgets(trial.dataset, norm, budgets)
    data = embedded(trial.dataset, int(trial.facts["codim"]))
    trial, tables = replace(trial, dataset=data, others={"nearest_neighbor": nearest_neighbor(data)}), []
    for attack in ("fgsm", "bim"):
        found = gradient_sweep(trial, attack=attack, norm=norm, budgets=budgets, steps=30)
        judged = accuracy_under_attack(trial, {"epsilon": budgets, **found})
        tables.append(judged.table.assign(attack=attack, norm=norm))
    return Measurement(pd.concat(tables))
