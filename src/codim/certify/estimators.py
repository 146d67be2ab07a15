"""The radii of an estimator that is linear, has one hidden ReLU layer, or is made of trees."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from codim.attacks.own_labels import own_labels
from codim.certify.networks import Layers, confirmed_radii
from codim.certify.radius import Radius
from codim.geometry.points import as_points
from codim.geometry.threat import Threat
from codim.models.affine import Affine
from codim.models.estimators import Estimator
from codim.models.preprocessing import Unreadable
from codim.models.readings import Reading
from codim.models.trees import as_floats

_STEP_ROUNDINGS = 16  # more than a value meets in a few scalers


def estimator_radius(model: Estimator, x: NDArray, y: NDArray, threat: Threat, effort: float) -> Radius:
    """For `x` (n, ...) with the model's own labels `y` (n,). The witnesses keep the precision of float32 points."""
    reading, threat = model.reading(x), model.limited(threat, x)
    rows = as_points(x, "x").astype(np.float32 if x.dtype == np.float32 else float)
    if (loose := reading.slopes.held & (True if threat.fixed is None else ~threat.fixed)).any():
        raise Unreadable(f"it is not linear in {model.named(loose)}, which must therefore be fixed")
    lower, upper, witness = np.zeros(len(x)), np.zeros(len(x)), rows.copy()
    y = model.indices(own_labels(model, rows, y), len(x))

    def predict(points: NDArray) -> NDArray:
        return model.indices(model.predict(points.astype(rows.dtype)), len(points))

    if (correct := predict(rows) == y).any():
        points, places = rows[correct], y[correct]
        if reading.trees is None:
            layers = _layers(model, reading, points)
            found = confirmed_radii(predict, layers, points, places, threat, effort)
            _check(model, reading, layers[0], np.where(np.isnan(found[2]), points, found[2]))
        else:
            from codim.certify.trees import TreeSolver  # a linear model does without its kernels

            found = TreeSolver(model, reading.slopes, reading.trees, points, threat).radii(points, places, effort)
        lower[correct], upper[correct], witness[correct] = found
    return Radius.between(lower, upper, witness.reshape(x.shape))


def _layers(model: Estimator, reading: Reading, x: NDArray) -> Layers:
    """The first layer takes in the pipeline's steps. What the fixed categories add is part of each point's own bias."""
    (weight, bias), *rest = reading.dense_layers()
    dtype = torch.float32 if model.rounds_to_float32(x) or weight.dtype == np.float32 else torch.float64
    slopes, held = reading.slopes
    combinations, groups = np.unique(x[:, held], axis=0, return_inverse=True)
    origins = np.zeros((len(combinations), len(held)))
    origins[:, held] = combinations
    offsets = model.batched(lambda given: as_floats(model.inputs.transformed(given)), origins) - (slopes @ origins.T).T
    # The offsets come from the model's own arithmetic, so they bring its rounding along once more.
    sizes = (abs(slopes).T @ np.abs(weight).T).T, (2 * np.abs(offsets) @ np.abs(weight).T + np.abs(bias))[groups]
    terms = weight.shape[1] + int(np.diff(slopes.indptr).max())
    roundings = 3 + _STEP_ROUNDINGS * bool(model.inputs.front)
    first = Affine.of((slopes.T @ weight.T).T, (offsets @ weight.T + bias)[groups], dtype, sizes, roundings, terms)
    return [first, *(Affine.of(*layer, dtype).before_softmax() for layer in rest)]


def _check(model: Estimator, reading: Reading, first: Affine, x: NDArray) -> None:
    """The layer as read must give what the model's own steps give."""
    weight, bias = reading.dense_layers()[0]

    def own_outputs(given: Any) -> NDArray:
        inputs = model.inputs.transformed(given)
        if reading.kind == "shallow":
            return as_floats(inputs) @ weight.T + bias
        return np.reshape(reading.last.decision_function(inputs), (-1, len(weight)))

    ours, own = first(x), model.batched(own_outputs, x)
    if not (np.abs(ours - own) <= max(1e-4, first.worst) * first.sizes(np.abs(x))).all():
        raise Unreadable("its weights, as codim reads them, do not give its scores")
