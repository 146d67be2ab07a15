"""Two-sided bounds on a shallow network's robustness radius."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from codim.attacks.suite import Suite
from codim.certify.radius import Radius
from codim.certify.relu_bound import certified_radius
from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat
from codim.models.classifier import Network, as_network

_UNFOOLED_LIMIT = 1e3


def radius_bracket(
    model: nn.Module,
    x: ArrayLike,
    y: ArrayLike,
    norm: NormLike = 2,
    *,
    others: ArrayLike | None = None,
    known: Iterable[ArrayLike] = (),
    restarts: int = 3,
    seed: int = 0,
) -> Radius:
    """Bracket each point's radius for a Linear, ReLU, Linear network, in float64.

    The upper end is the best of a gradient-free probe toward `others` (by default the other points), a
    minimum-norm attack, PGD `restarts`, and the `known` adversarial examples, each shaped like `x`.
    """
    network = Network(copy.deepcopy(as_network(model).model).double())
    with network.evaluating():
        points, labels = network.checked(x, y)
        if not len(points):
            return Radius.between(np.empty(0), np.empty(0), points.cpu().numpy())
        suite = Suite(network, points, labels, Threat.around(points, norm), (), 1.0, seed)
        for examples in known:
            suite.found.offer(network.points(examples))
        suite.without_budgets(others, restarts)
    found = suite.found
    # Looking beyond the upper end costs one bisection, and lets an unsound bound show itself.
    limit = torch.where(found.distance.isinf(), _UNFOOLED_LIMIT, 2 * found.distance)
    lower = certified_radius(network.model, points, labels, norm, limit)
    if (lower > found.distance * (1 + 1e-9)).any():
        raise RuntimeError("a certified radius exceeds the distance to a misclassified point")
    ends = lower.minimum(found.distance), found.distance, found.witness
    return Radius.between(*(part.cpu().numpy() for part in ends))
