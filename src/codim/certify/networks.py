"""The radii of a linear model, or of a network with one hidden ReLU layer, as the model itself computes it.

The solvers work in float64. Here their witnesses are confirmed by the model, and their lower ends give way wherever the
model's own rounding could matter.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from codim.certify.radius import MATERIAL
from codim.geometry.norms import dual
from codim.geometry.threat import Threat
from codim.models.outputs import check_labels, lead_of
from codim.models.structure import Affine
from codim.progress import Progress

_CLOSE, _FAR = 1e-6, 1e-3  # shares of the radius by which a witness lies beyond it
_PUSHES = 24
_MOST_VALUES = 2**22  # of a block's points
_ORDINARY_SIZE = 400 * 400  # of a hidden layer's row space, up to which a search gets all its nodes
_FLOAT64_UNIT = 2.0**-53

Layers = list[Affine]  # one, or two with a ReLU between them


def confirmed_radii(
    predict: Callable[[NDArray], NDArray], layers: Layers, x: NDArray, y: NDArray, threat: Threat, effort: float
) -> tuple[NDArray, NDArray, NDArray]:
    """The ends (n,) and witnesses (n, d) of a model that is made of `layers`, and whose own labels `predict` gives."""
    layers = [*layers[:-1], layers[-1].with_two_logits()]
    check_labels(torch.tensor(y), len(layers[-1].weight))
    dtype = np.float32 if x.dtype == np.float32 and layers[0].unit > _FLOAT64_UNIT else float  # as the model has them
    lower, upper, witness = np.zeros(len(x)), np.zeros(len(x)), x.reshape(len(x), -1).astype(float)
    correct = np.flatnonzero(predict(x) == y)  # it refuses weights that are not finite
    size, progress = 1 + _MOST_VALUES // x[0].size, Progress("radii", len(correct))
    for first in range(0, len(correct), size):
        block = correct[first : first + size]
        points = _Points(_for_points(layers, block), witness[block], y[block], threat)
        ends, solvers_end, errors = points.solve(effort, progress)
        errors = points.confirm(errors, lambda rows: predict(rows.astype(dtype).reshape(-1, *x.shape[1:])))
        material = points.is_rounding_material(ends, solvers_end, errors)
        if material.any():
            ends[material] = points.subset(material).lower_despite_rounding(ends[material], effort)
        # The solver's end stands only for a witness that is about as near.
        distance = points.distances(errors.astype(dtype))
        lower[block], witness[block] = np.minimum(ends, distance), errors
        upper[block] = np.where(material | np.isinf(distance), distance, solvers_end)
    return lower, upper, witness.astype(dtype)


def _for_points(layers: Layers, chosen: NDArray) -> Layers:
    return [layer.for_points(chosen) for layer in layers]


class _Points:
    """The `rows` (n, d), in float64, which the model gives their labels `y` (n,)."""

    def __init__(self, layers: Layers, rows: NDArray, y: NDArray, threat: Threat) -> None:
        self.layers, self.rows, self.y, self.threat = layers, rows, y, threat

    def subset(self, chosen: NDArray) -> _Points:
        return _Points(_for_points(self.layers, chosen), self.rows[chosen], self.y[chosen], self.threat)

    def distances(self, errors: NDArray) -> NDArray:
        return np.nan_to_num(np.linalg.norm(errors - self.rows, self.threat.norm, axis=1), nan=np.inf, posinf=np.inf)

    def solve(self, effort: float, progress: Progress) -> tuple[NDArray, NDArray, NDArray]:
        """The solver's lower ends, upper ends and witnesses, in float64."""
        rows, y, threat, first, last = self.rows, self.y, self.threat, self.layers[0], self.layers[-1]
        is_free = threat.bounds is None and threat.fixed is None
        if len(self.layers) == 1:
            from codim.certify.linear import linear_radii

            low, high = (None, None) if is_free else threat.box(rows)
            return linear_radii(last.weight, last.bias, rows, y, threat.norm, low, high, progress)
        if threat.norm == 2:
            from codim.certify.relu_l2 import NODES
            from codim.certify.relu_l2 import l2_radii as radii

            # A node's cost and the nodes that a point needs both grow with the size. The L∞ search counts its cost.
            effort /= max(1, len(first.weight) * min(first.weight.shape) / _ORDINARY_SIZE) ** 2
        else:
            from codim.certify.relu_linf import NODES
            from codim.certify.relu_linf import linf_radii as radii
        lower, upper, witness = np.empty(len(y)), np.empty(len(y)), np.empty_like(rows)
        for own in self._with_equal_biases():
            b1, b2 = (layer.for_points(own[0]).bias for layer in self.layers)
            low, high = (None, None) if is_free else threat.box(rows[own])
            lower[own], upper[own], witness[own] = radii(
                first.weight, b1, last.weight, b2, rows[own], y[own], low, high, progress, nodes=round(effort * NODES)
            )
        return lower, upper, witness

    def _with_equal_biases(self) -> list[NDArray]:
        if not (own := [layer.bias for layer in self.layers if layer.bias.ndim == 2]):
            return [np.arange(len(self.y))]
        groups = np.unique(np.hstack(own), axis=0, return_inverse=True)[1]
        return [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]

    def confirm(self, errors: NDArray, predict: Callable[[NDArray], NDArray]) -> NDArray:
        """The solver's `errors` (n, d), moved on until `predict` gets them wrong, or NaN if it never does.

        They are wrong by a hair in float64, which the model's own rounding could undo.
        """
        pending = np.flatnonzero(np.isfinite(errors).all(1))
        for push in range(_PUSHES):
            if not len(pending):
                break
            errors[pending], past = self.subset(pending)._push(errors[pending], 1.5**push)
            past[past] = predict(errors[pending[past]]) != self.y[pending[past]]
            pending = pending[~past]
        errors[pending] = np.nan
        return errors

    def _push(self, points: NDArray, strength: float) -> tuple[NDArray, NDArray]:
        """One Newton step to where the true class trails by what rounding could change, and which points then do."""
        (*first, last), y, each = self.layers, self.y, np.arange(len(self.y))
        hidden, sizes = self._hidden(points), np.abs(points)
        logits = last(hidden)
        lead, logits[each, y] = logits[each, y], -np.inf
        rival = logits.argmax(1)
        slope = last.weight[y] - last.weight[rival]
        if first:
            slope, sizes = (slope * (hidden > 0)) @ first[0].weight, first[0].sizes(sizes) * (hidden > 0)
        sizes = last.sizes(sizes)
        margin = 2 * strength * last.unit * (sizes[each, y] + sizes[each, rival] + np.abs(slope).max(1) * 1e-6)
        low, high = self.threat.box(self.rows)
        slope *= np.where(slope > 0, points > low, points < high)
        direction = slope if self.threat.norm == 2 else np.sign(slope)
        gain, needed = (slope * direction).sum(1), (lead - logits[each, rival] + 2 * margin).clip(0)
        step = np.divide(needed, gain, out=np.zeros_like(gain), where=gain > 0)
        moved = (points - step[:, None] * direction).clip(low, high)
        return moved, (self._leads(moved) <= -margin) | (gain == 0)

    def _hidden(self, points: NDArray) -> NDArray:
        return np.maximum(self.layers[0](points), 0) if len(self.layers) == 2 else points

    def _leads(self, points: NDArray) -> NDArray:
        return lead_of(torch.from_numpy(self.layers[-1](self._hidden(points))), torch.from_numpy(self.y)).numpy()

    def is_rounding_material(self, lower: NDArray, upper: NDArray, errors: NDArray) -> NDArray[np.bool_]:
        """Marks the points (n,) whose ends in float64 do not stand for the model's.

        Rounding may be large beside the point's lead, or the boundary so flat that the witness had to go far past it.
        """
        likely, _ = self._lead_errors(self._within_horizon(lower))
        is_endless = np.isinf(lower) & (self.layers[0].unit > _FLOAT64_UNIT)
        material = is_endless | (likely > MATERIAL * self._leads(self.rows))
        reached = np.isfinite(distance := self.distances(errors))
        pushed, past = distance[reached] - upper[reached], -self.subset(reached)._leads(errors[reached])
        is_flat = likely[reached] * pushed > MATERIAL * upper[reached] * past  # the slope there is past / pushed
        material[reached] |= (is_flat & (pushed > _CLOSE * upper[reached])) | (pushed > _FAR * upper[reached])
        return material

    def lower_despite_rounding(self, lower: NDArray, effort: float) -> NDArray:
        """Lower ends (n,), at most `lower`, at which the true class has given up all that rounding could cost it."""
        *first, last = self.layers
        reach = self._within_horizon(lower)
        _, worst = self._lead_errors(reach)
        if first:
            # The search takes points together only if their biases are equal.
            worst = 2 ** (np.ceil(2 * np.log2(worst)) / 2)
        is_true_class = self.y[:, None] == np.arange(len(last.weight))
        bias = last.bias - worst[:, None] * is_true_class
        weakened = _Points([*first, last._replace(bias=bias)], self.rows, self.y, self.threat)
        return np.minimum(reach, weakened.solve(effort, Progress("rounding", len(lower)))[0])

    def _within_horizon(self, lower: NDArray) -> NDArray:
        """Put a finite reach in place of an endless one where the features, and so their rounding, have no bound."""
        if not (endless := np.isinf(lower)).any():
            return lower
        low, high = self.threat.box(self.rows)
        endless &= (np.isinf(high - low) & self.layers[0].weight_sizes.any(0)).any(1)
        return np.where(endless, (1 + np.abs(self.rows).max(1)) / np.sqrt(self.layers[0].unit), lower)

    def _lead_errors(self, reach: NDArray) -> tuple[NDArray, NDArray]:
        """How much rounding changes a lead (n,) within `reach`: if it meets each term once, and at the very worst."""
        first, last, rows, threat = self.layers[0], self.layers[-1], self.rows, self.threat
        reach = reach.clip(max=1e100)[:, None]
        swing = reach * np.linalg.norm(first.weight_sizes, dual(threat.norm), axis=1)
        if threat.bounds is not None or threat.fixed is not None:
            low, high = threat.box(rows)
            swing = np.minimum(swing, np.minimum(reach, np.maximum(rows - low, high - rows)) @ first.weight_sizes.T)
        sizes = first.sizes(np.abs(rows)) + swing
        likely, worst = first.unit * sizes, first.worst * sizes
        if len(self.layers) == 2:
            highest = np.maximum(first(rows) + swing + worst, 0)
            likely, worst, own = likely * (highest > 0), worst * (highest > 0), last.sizes(highest)
            likely = np.sqrt(likely**2 @ last.weight_sizes.T**2 + (last.unit * own) ** 2)  # units round independently
            worst = worst @ last.weight_sizes.T + last.worst * own
        is_own = self.y[:, None] == np.arange(len(last.weight))
        likely, worst = (each[is_own] + np.where(is_own, 0, each).max(1) for each in (likely, worst))
        return likely, worst
