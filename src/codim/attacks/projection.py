"""The paper's two attacks without gradients: a walk against 1-NN, and the projection of other points into a ball."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from codim.attacks.paths import default_step
from codim.engines.ascent import Ball, steepest
from codim.engines.stack import labeller
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import are_wrong
from codim.models.nearest_neighbor import NearestNeighbor
from codim.models.outputs import as_tensor, batch_size
from codim.models.problem import Problem
from codim.points import as_array, as_labels, as_points, is_table
from codim.progress import Progress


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


class Projected(NamedTuple):
    """What `projection_attack` found.

    Attributes:
        points: The misclassified points, shaped like `x`. A point that was never fooled is unchanged.
        fooled: (n,) Whether the classifier got some query wrong.
        queries: (n,) How many labels were asked for, the unchanged point's included.
    """

    points: NDArray
    fooled: NDArray[np.bool_]
    queries: NDArray[np.int64]


def projection_attack(
    classifier: Any,
    x: Any,
    y: ArrayLike,
    candidates: ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    bounds: Bounds = None,
    fixed: Any = None,
) -> Projected:
    """Attack with labels alone: move each point toward one candidate after another, until its label is wrong.

    The first query is the point itself. Each later one is a candidate, projected into the ball of radius `eps` around
    the point. Candidates go in order, in batches that grow, and every query of a batch is counted.

    Args:
        classifier: A torch module, an object with `predict`, or a function from an array of points to their labels.
        x, y: The points (n, ...) and their true labels (n,).
        candidates: The points (m, ...) to move toward, such as the rest of the test set.
        eps, norm: The length of the largest change allowed, and the norm that measures it: 2 or "inf".
        bounds, fixed: The range (low, high) that features stay in, and the features that never change.
    """
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    problem = Problem.of(classifier, x, norm, bounds, fixed)
    classifier, threat, x = problem.classifier, problem.threat, problem.x
    labels, x = classifier.own_labels(x, y, probe=False), classifier.points(x)  # every query is counted
    others = as_tensor(problem.rows(candidates)).to(x)
    if others.shape[1:] != x.shape[1:]:
        raise ValueError(f"candidates have the shape {tuple(others.shape[1:])}, but points {tuple(x.shape[1:])}")
    points, fooled, queries = x.clone(), np.zeros(len(x), bool), np.zeros(len(x), np.int64)
    oracle, progress = labeller(classifier, x), Progress("queries", len(x) * (1 + len(others)))
    size = batch_size(x)

    def ask(rows: NDArray, batch: Tensor) -> None:
        """Classify `batch`, which holds equally many queries for each of the `rows`, one row after another."""
        wrong = are_wrong(oracle(batch).reshape(len(rows), -1), labels[rows, None])
        if classifier.has_gradients and wrong.any():  # the model itself confirms what its fast path found
            hits = np.flatnonzero(wrong)
            wrong.flat[hits] = classifier.predict(batch[hits]) != labels[rows[hits // wrong.shape[1]]]
        queries[rows] += wrong.shape[1]
        fooled[rows] = wrong.any(1)
        if len(hits := np.flatnonzero(fooled[rows])):
            points[rows[hits]] = batch[hits * wrong.shape[1] + wrong[hits].argmax(1)]

    # Points share their calls to the classifier, whose overhead would otherwise outweigh a small one's work.
    for first in range(0, len(x), size):
        rows, tried = np.arange(first, min(first + size, len(x))), 0
        balls = {row: Ball(x[row, None], eps, threat) for row in rows.tolist()}
        ask(rows, x[first : first + size])
        while len(rows := rows[~fooled[rows]]) and len(goals := others[tried : tried + min(tried // 4 + 1, size)]):
            for part in np.array_split(rows, math.ceil(len(rows) / (size // len(goals)))):
                ask(part, torch.cat([balls[row].project(goals) for row in part.tolist()]))
            tried += len(goals)
            progress.advance(len(balls) * len(goals))
        progress.advance(len(balls) * (1 + len(others) - tried))
    return Projected(problem.like_given(points.cpu().numpy()), fooled, queries)
