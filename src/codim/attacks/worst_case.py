"""Each point's worst case over the suite of attacks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.attacks.suite import Suite
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import as_network


class WorstCase(NamedTuple):
    """Robust accuracy at a budget ε is at most the share of `distance` > ε."""

    distance: NDArray  # (n,) to `witness`: 0 if the point is misclassified, inf if nothing fooled it
    witness: NDArray  # shaped like x: the nearest misclassified point found, or NaN
    gradient_distance: NDArray  # (n,) as `distance`, before the attacks that use no gradient
    stalled: NDArray  # (n,) the point is classified correctly, and has no gradient


def worst_case(
    model: Any,
    x: Any,
    y: Any,
    budgets: Sequence[float],
    norm: NormLike = 2,
    *,
    bounds: Bounds = None,
    others: Any = None,
    effort: float = 1.0,
    seed: int = 0,
) -> WorstCase:
    """Attack `x` (n, ...) with labels `y` (n,) at each of `budgets`, with and without gradients.

    One attack heads for the points `others` (m, ...), by default `x`. `effort` scales every search's length.
    """
    if not len(budgets) or not all(0 <= eps < math.inf for eps in budgets) or not effort > 0:
        raise ValueError(f"budgets must be finite and at least 0, and effort above 0; got {budgets}, {effort}")
    network = as_network(model)
    with network.evaluating():
        points, labels = network.checked(x, y)
        threat = Threat.around(points, norm, bounds)
        if not len(points):
            return WorstCase(np.empty(0), points.cpu().numpy(), np.empty(0), np.empty(0, bool))
        suite = Suite(network, points, labels, threat, budgets, effort, seed)
        suite.with_gradients()
        gradient_distance = suite.found.distance.clone()
        suite.without_gradients(others)
    parts = suite.found.distance, suite.found.witness.view(points.shape), gradient_distance, suite.stalled
    return WorstCase(*(part.cpu().numpy() for part in parts))
