"""The paper's attack on nearest neighbours (section 8.4)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.functional import embedding_bag

from codim.attacks.paths import default_step
from codim.engines.ascent import Ball, steepest
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.nearest_neighbor import NearestNeighbor
from codim.points import as_array, as_labels, as_points, is_table


def neighbor_attack(
    nn: NearestNeighbor,
    x: Any,
    y: ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    k: int = 100,
    steps: int = 10,
    bounds: Bounds = None,
    fixed: Any = None,
) -> NDArray:
    """Attack a nearest-neighbour classifier by walking from each point's own class toward the other classes.

    Each step finds the `k` nearest training points, and moves away from the mean of those that have the true label and
    toward the mean of the rest. `exact_radius` finds the best possible attack; this one is the paper's.

    Args:
        nn: The classifier.
        x, y: The points (n, ...) and their true labels (n,).
        eps, norm: The length of the largest change allowed, and the norm that measures it: 2 or "inf".
        steps: The number of steps. Each has the length 2.5·eps/steps, or `eps` if that is less.
        bounds, fixed: The range (low, high) that features stay in, and the features that never change.

    Returns:
        An array of the points after the last step, shaped like `x`.
    """
    if not (eps >= 0 and steps >= 1):
        raise ValueError(f"eps must be at least 0 and steps at least 1, not {eps} and {steps}")
    point, labels = torch.tensor(as_points(x, "x", nn.search.width)), as_labels(y, "y", len(x))
    given = x if is_table(x) else as_array(x)
    ball, search = Ball(point, eps, Threat.around(given, norm, bounds, fixed)), nn.search
    varying, constants = torch.from_numpy(np.flatnonzero(search.varies)), point.new_zeros(search.width)
    constants[~search.varies] = torch.from_numpy(search.constants).to(point)
    samples = torch.from_numpy(search.points).to(point)
    for _ in range(steps if eps and len(point) else 0):
        rows = search.nearest(point, min(k, search.count))
        true = nn.labels[rows] == labels[:, None]
        group_size = np.where(true, true.sum(1, keepdims=True), (~true).sum(1, keepdims=True))
        weights = torch.from_numpy(np.where(true, -1, 1) / group_size).to(point)
        total = weights.sum(1, keepdim=True)
        pull = total * constants
        pull[:, varying] = embedding_bag(torch.from_numpy(rows), samples, mode="sum", per_sample_weights=weights)
        pull -= total * point
        point = ball.project(point + default_step(eps, steps) * steepest(ball.free(pull), ball.norm))
    return point.reshape(given.shape).numpy()
