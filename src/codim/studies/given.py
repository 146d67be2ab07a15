"""A study's measure of a user's model."""

import json
from collections.abc import Callable
from typing import Any

from codim.analysis.measurement import Measurement
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description
from codim.errors import UserError
from codim.fingerprints import visible_fingerprint
from codim.jobs.trial import Trial
from codim.models.suited import AdaptedModel, adapt_to_data
from codim.models.user_model import load_model
from codim.runtime import select_device
from codim.studies.answers import boundary_digest
from codim.studies.robustness import radii, state_dict_bytes


def given_model(
    dataset: Dataset | None = None, *, model: str, weights: str | None, state: str | None, device: str
) -> Any:
    """The user's model, if it still has the fingerprint `state`."""
    loaded = load_model(model, weights, select_device(device))
    if state and visible_fingerprint(loaded) != state:
        raise UserError(
            "the model is not the one that was planned for: a file that it reads has changed, or its function gives "
            "other weights each time. Run the command again; seed the function, or pass --weights."
        )
    return loaded


def adapt_to_dataset(model: Any, dataset: Dataset, description: Description, device: str) -> AdaptedModel:
    return adapt_to_data(model, dataset.x_train, description.classes, description.own, select_device(device))


def given_radii(trial: Trial, *, describe: Callable[[], Description], device: str, **attack: Any) -> Measurement:
    """Measure the trial's `given` classifier, or its network: a hardened copy, whose weights are kept too."""
    description, model = describe(), trial.others["given"] if trial.network is None else trial.network
    result = suited_radii(trial, adapt_to_dataset(model, trial.dataset, description, device), description, **attack)
    if trial.network is not None:
        result.per_point["weights"] = state_dict_bytes(trial.network.state_dict())
    return result


def suited_radii(trial: Trial, ready: AdaptedModel, description: Description, **attack: Any) -> Measurement:
    facts: dict[str, Any] = {"notes": json.dumps(ready.notes), "trainable": ready.module is not None}
    try:
        found = radii(trial, ready.classifier, ready.targets[trial.y], ready.names_of, description, **attack, **facts)
        found.table["boundary"] = boundary_digest(ready.classifier, trial.dataset, found)
    except (ValueError, RuntimeError, AssertionError) as error:
        raise UserError(f"attacking the model failed: {error}") from error
    return found
