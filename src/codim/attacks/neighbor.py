"""The paper's attack on nearest neighbours (section 8.4)."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from codim.attacks.balls import Ball, Bounds, steepest
from codim.attacks.gradient import checked_points
from codim.geometry.norms import NormLike, as_norm
from codim.models.nearest_neighbor import NearestNeighbor
from codim.progress import Progress
from codim.trial import Trial


def neighbor_attack(
    nn: NearestNeighbor,
    x: ArrayLike,
    y: ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    k: int = 10,
    steps: int = 10,
    bounds: Bounds = None,
) -> NDArray:
    """Walk away from those of the k nearest samples that have the true label, and toward the others.

    Each step has length 2.5·eps/steps. Returns the last points, shaped like `x`.
    """
    if not (eps >= 0 and steps >= 1):
        raise ValueError(f"eps must be at least 0 and steps at least 1, not {eps} and {steps}")
    start, labels = checked_points(torch.nn.Identity(), x, y, bounds)
    point = start.cpu().flatten(1).clone()
    ball, search = Ball(point, eps, as_norm(norm), bounds), nn.search
    for _ in range(steps if eps and len(point) else 0):
        rows = search.nearest(point, k)
        signs = torch.from_numpy(np.where(nn.labels[rows] == labels.cpu().numpy()[:, None], -1, 1))
        pull = torch.zeros_like(point)
        for rank in range(k):
            pull += signs[:, rank, None] * (torch.from_numpy(search.points_at(rows[:, rank])) - point)
        point = ball.project(point + min(1, 2.5 / steps) * eps * steepest(pull, ball.norm))
    return point.reshape(start.shape).numpy()


def neighbor_sweep(
    trial: Trial, *, budgets: list[float], norm: NormLike, k: int, steps: int
) -> dict[str, NDArray]:
    nn, bounds = NearestNeighbor(trial.dataset.x_train, trial.dataset.y_train), trial.dataset.bounds
    progress, found = Progress("budgets", len(budgets)), []
    for eps in budgets:
        found.append(neighbor_attack(nn, trial.x, trial.y, eps, norm, k=k, steps=steps, bounds=bounds))
        progress.advance()
    return {"points": np.stack(found), "stalled": np.zeros((len(budgets), len(trial.y)), bool)}
