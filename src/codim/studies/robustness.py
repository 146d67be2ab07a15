"""Each test row's radius under one model: from a solver where there is one, and otherwise from the attacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from codim.analysis.measurement import Measurement
from codim.certify.brackets import bracket
from codim.certify.radius import Radius
from codim.datasets.description import Description
from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat
from codim.jobs.trial import Trial
from codim.models.classifier import Classifier, Network
from codim.runtime import flushed_denormals
from codim.studies.networks import pad_dimensions
from codim.studies.per_point import measurement, mistakes

_PROBED_ROWS = 2000
_STRETCHES = (1, 1.05, 1.15, 1.3, 1.6, 2, 3, 5)


def radii(
    trial: Trial,
    classifier: Classifier,
    y: NDArray,
    names_of: Callable[[NDArray], Any],
    description: Description,
    *,
    norm: NormLike,
    budgets: list[float] | None,
    effort: float,
    gates: Sequence[float] = (),
    **facts: Any,
) -> Measurement:
    """Measure a trial's radii. `y` are its labels as `classifier` gives them, and `names_of` turns those into text.

    A network's strongest attacks go to the `budgets`, to the one that it was trained at, and to the `gates`.
    """
    data, x, more = trial.dataset, trial.x, {}
    others = data.x_train[:: 1 + len(data.x_train) // _PROBED_ROWS]
    threat = Threat.around(x, norm, data.bounds, data.fixed)
    budgets = budgets and [*budgets, trial.facts.get("trained_at", 0)]
    with flushed_denormals():
        found, attacks = bracket(classifier, x, y, threat, "both", effort, budgets=budgets, gates=gates, others=others)
        if attacks is None:
            facts["method"] = "solver"
        elif classifier.has_gradients:
            facts |= {"method": "gradients", "n_stalled": int(attacks.stalled.sum())}
            more["gradient_distance"] = attacks.gradient_distance
        else:
            facts["method"] = "queries"
        more |= mistakes(found, lambda points: names_of(classifier.predict(points)))
        if description.from_images:
            more |= _in_whole_pixels(classifier, x, y, found, description)
        result = measurement(trial, found, classifier.predict(x) == y, **facts)
    result.per_point.update(more)
    return result


def trained_radii(trial: Trial, *, describe: Callable[[], Description], **attack: Any) -> Measurement:
    """Measure the radii of a study's own network, which is kept as a function of the units that a given model gets."""
    description, flat = describe(), replace(trial, dataset=pad_dimensions(trial.dataset))
    names = np.array(description.classes, object)
    result = radii(flat, Network(trial.model), trial.y, names.take, description, **attack)
    state = {name: value.cpu().double() for name, value in trial.model.state_dict().items()}
    state["0.weight"] = state["0.weight"] / torch.tensor(description.own.scale, dtype=torch.float64)
    state["0.bias"] = state["0.bias"] - (state["0.weight"] * torch.tensor(description.own.offset)).sum(1)
    result.per_point["weights"] = state_dict_bytes({name: value.float() for name, value in state.items()})
    return result


def state_dict_bytes(state: Mapping[str, torch.Tensor]) -> NDArray[np.uint8]:
    """The bytes of a state dict's file, so that the report can write it without torch."""
    torch.save({name: value.cpu() for name, value in state.items()}, file := BytesIO())
    return np.frombuffer(file.getvalue(), np.uint8)


def _in_whole_pixels(
    classifier: Classifier, x: NDArray, y: NDArray, found: Radius, description: Description
) -> dict[str, NDArray]:
    """Stretch each change until its rounded image fools the model, since rounding to 8 bits may undo an attack."""
    own, factor = description.own, description.file_scale
    pixels, pending = np.zeros(x.shape, np.uint8), np.flatnonzero(np.isfinite(found.upper) & (found.upper > 0))
    fools = np.zeros(len(x), bool)
    for stretch, whole in product(_STRETCHES, (np.rint, np.ceil)):  # rounding up keeps even the smallest change
        if len(pending):
            start, end = (own.in_own_units(each[pending]) * factor for each in (x, found.witness))
            change = np.sign(found.witness[pending] - x[pending]) * np.abs(end - start)
            pixels[pending] = (start.round() + np.sign(change) * whole(stretch * np.abs(change))).clip(0, 255)
            rounded = own.measured(pixels[pending].reshape(len(pending), -1) / factor)
            fools[pending] = classifier.predict(rounded.reshape(start.shape)) != y[pending]
            pending = pending[~fools[pending]]
    return {"pixels": pixels, "pixels_fool": fools}
