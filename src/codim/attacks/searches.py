"""The suite's searches within a budget. Each point has its own budget, and leaves once it is fooled."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from codim.attacks.balls import Ball, cube_noise, steepest
from codim.geometry.threat import Threat
from codim.models.logits import lead_of

Forward = Callable[[Tensor], Tensor]


class Search:
    """Lowers the lead of the points `x` (n, d) within `eps` (n, 1), and keeps the `best` (n, d) it sees."""

    def __init__(self, forward: Forward, x: Tensor, y: Tensor, eps: Tensor, threat: Threat) -> None:
        self.forward, self.y = forward, y
        self.ball = Ball(x, eps, threat)
        self.eps, self.rows = eps, torch.arange(len(x), device=x.device)
        self.best, self.lead = x.clone(), x.new_full((len(x),), math.inf)

    def climb(self, steps: int, rng: np.random.Generator | None, target: Tensor | None = None) -> None:
        """PGD whose step shrinks to nothing, toward the classes `target` (n,) or else any rival.

        It starts at a random point if it has an `rng`.
        """
        point = self.ball.start(cube_noise(rng, self.ball.centre) if rng else None)
        for step in range(steps + 1):
            logits = self.forward(point.requires_grad_())
            self._record(point.detach(), logits.detach())
            if step == steps or not logits.requires_grad:
                return
            rivals = logits.detach().scatter(1, self.y[:, None], -math.inf)
            pull = rivals.softmax(1) if target is None else 0 * logits.detach()
            if target is not None:
                pull.scatter_(1, target[self.rows, None], 1.0)
            pull.scatter_(1, self.y[:, None], -1.0)
            (gradient,) = torch.autograd.grad(logits, point, pull, materialize_grads=True)
            point, gradient = point.detach(), gradient.nan_to_num(0)
            if self.ball.box is not None and self.ball.norm == 2:  # or the box would eat the step's length
                gradient *= torch.where(gradient > 0, point < self.ball.box[1], point > self.ball.box[0])
            size = self.eps * (1 + math.cos(math.pi * step / steps)) / (1 if self.ball.norm == 2 else 2)
            point = self._unfooled(self.ball.project(point.addcmul(steepest(gradient, self.ball.norm), size)))
            if not len(point):
                return

    @torch.no_grad()
    def wander(self, queries: int, rng: np.random.Generator, start: Tensor, shape: tuple[int, ...]) -> None:
        """Random search without gradients: push one patch up or down, and keep the change if it helps."""
        point = self.ball.project(start)
        self._record(point, self.forward(point))
        for query in range(queries):
            point = self._unfooled(self.best[self.rows])
            if not len(point):
                return
            share = 0.2 * 0.025 ** (query / queries)
            push = torch.from_numpy(_patches(rng, len(point), shape, share)).to(point)
            if self.ball.norm == 2:
                push = steepest(push, 2) * math.sqrt(share) / 2
            point = self.ball.project(point.addcmul(push, 2 * self.eps))
            self._record(point, self.forward(point))

    def _record(self, points: Tensor, logits: Tensor) -> None:
        lead, before = lead_of(logits, self.y), self.lead[self.rows]
        self.best[self.rows] = torch.where((lead <= before)[:, None], points, self.best[self.rows])
        self.lead[self.rows] = torch.minimum(lead, before)

    def _unfooled(self, points: Tensor) -> Tensor:
        """Drops the fooled rows from the search, and from `points`."""
        kept = self.lead[self.rows] >= 0
        if kept.all():
            return points
        self.rows, self.y, self.eps = self.rows[kept], self.y[kept], self.eps[kept]
        self.ball = Ball(self.ball.centre[kept], self.eps, self.ball.threat)
        return points[kept]


def _patches(rng: np.random.Generator, count: int, shape: tuple[int, ...], share: float) -> np.ndarray:
    """Rows (count, d) that are ±1 on about `share` of the values: a square of an image, or any of a row."""
    if len(shape) == 1:
        chosen = rng.random((count, *shape), np.float32) < max(share, 1.5 / shape[0])
        return chosen * (2 * rng.integers(2, size=chosen.shape, dtype=np.int8) - 1)
    sides = np.argsort(shape)[-2:]  # any other axis holds channels, each with a sign of its own
    patch = 2 * rng.integers(2, size=(count, *(1 if a in sides else n for a, n in enumerate(shape))), dtype=np.int8) - 1
    for axis in sides:
        width = max(1, round(math.sqrt(share) * shape[axis]))
        offsets = np.arange(shape[axis]) - rng.integers(shape[axis] - width + 1, size=(count, 1))
        inside = (offsets >= 0) & (offsets < width)
        patch = patch * inside.reshape(count, *(n if a == axis else 1 for a, n in enumerate(shape)))
    return patch.reshape(count, -1)
