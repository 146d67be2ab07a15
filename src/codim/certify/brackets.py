"""Two-sided bounds on a shallow network's robustness radius."""

import copy
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from codim.attacks.gradient import checked_points
from codim.attacks.minimum_norm import SmallestFound
from codim.certify.relu_bound import certified_radius
from codim.geometry.norms import NormLike, as_norm
from codim.models.logits import Logits, as_tensor, check_labels, evaluating

_UNFOOLED_LIMIT = 1e3


class Bracket(NamedTuple):
    lower: NDArray  # (n,) certified: nothing this near is misclassified
    upper: NDArray  # (n,) the distance to `witness`, or inf where none was found
    witness: NDArray  # (n, d) misclassified; NaN where none was found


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
) -> Bracket:
    """Bracket each point's radius for a Linear, ReLU, Linear network, in float64.

    The upper end is the best of a gradient-free probe toward `others` (by default the other points), a
    minimum-norm attack, PGD `restarts`, and the `known` adversarial examples, each shaped like `x`.
    """
    model, rng = copy.deepcopy(model).double(), np.random.default_rng(seed)
    with evaluating(model):
        points, labels = checked_points(model, x, y, None)
        if not len(points):
            return Bracket(np.empty(0), np.empty(0), points.cpu().numpy())
        logits = Logits(model)
        check_labels(labels, logits(points[:1]).shape[1])
        found = SmallestFound(logits, points, labels, as_norm(norm))
        for examples in known:
            found.offer(as_tensor(examples).to(points))
        found.probe(points if others is None else as_tensor(others).to(points), rng)
        found.linearize()
        for _ in range(restarts):
            found.restart(rng)
        found.bisect()
    # Looking beyond the upper end costs one bisection, and lets an unsound bound show itself.
    limit = torch.where(found.distance.isinf(), _UNFOOLED_LIMIT, 2 * found.distance)
    lower = certified_radius(model, points, labels, norm, limit)
    if (lower > found.distance * (1 + 1e-9)).any():
        raise RuntimeError("a certified radius exceeds the distance to a misclassified point")
    return Bracket(*(part.cpu().numpy() for part in (lower.minimum(found.distance), found.distance, found.witness)))
