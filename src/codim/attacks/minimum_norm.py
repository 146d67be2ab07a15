"""Search for each point's smallest misclassifying perturbation. What it finds bounds the radius from above."""

import math

import numpy as np
import torch
from torch import Tensor

from codim.attacks.balls import Ball, steepest
from codim.attacks.searches import Forward
from codim.geometry.norms import dual
from codim.geometry.threat import Threat
from codim.models.logits import lead_of


class SmallestFound:
    """The nearest misclassified `witness` (n, d) so far, and its `distance` (n,): inf until there is one."""

    def __init__(self, logits: Forward, x: Tensor, y: Tensor, threat: Threat, batch: int) -> None:
        self.logits, self.x, self.y, self.threat, self.norm, self.batch = logits, x, y, threat, threat.norm, batch
        self.allowed = Ball(x, math.inf, threat).clip_to_box
        self.witness, self.distance = torch.full_like(x, math.nan), x.new_full((len(x),), math.inf)
        self.offer(x)

    @torch.no_grad()
    def offer(self, points: Tensor, rows: Tensor | None = None) -> None:
        """Keep those of `points` (m, d) that are misclassified and nearer, once moved to where the threat allows.

        They belong to the `rows` (m,), which may repeat, or else to every row in order.
        """
        if rows is None:
            rows, x, points = torch.arange(len(points), device=points.device), self.x, self.allowed(points)
        else:
            points = Ball(x := self.x[rows], math.inf, self.threat).clip_to_box(points)
        distance = torch.linalg.vector_norm(points - x, self.norm, dim=1)
        (kept,) = torch.where(distance < self.distance[rows])
        if len(kept):
            kept = kept[labels_of(self.logits, points[kept], self.batch) != self.y[rows[kept]]]
            kept = kept[distance[kept].argsort(stable=True)]
            kept = kept[np.unique(rows[kept].numpy(force=True), return_index=True)[1]]
            self.witness[rows[kept]], self.distance[rows[kept]] = points[kept], distance[kept]

    def bisect(self, rows: Tensor | slice, halvings: int = 14) -> None:
        """Draw the witnesses of these `rows` in along their rays, to the boundary."""
        safe = torch.full_like(self.x, math.nan)
        safe[rows] = self.x[rows]
        for _ in range(halvings):
            before, middle = self.distance.clone(), (safe + self.witness) / 2
            self.offer(middle)
            safe = torch.where((self.distance < before)[:, None], safe, middle)

    def probe(self, others: Tensor, labels: Tensor, rng: np.random.Generator, tries: int) -> None:
        """Head for points of `others` (m, d) with other `labels` (m,). It needs no gradient, so it crosses flats."""
        chosen = self.y.new_zeros(tries, len(self.y))
        for label in self.y.unique():
            rivals, own = torch.where(labels != label)[0], self.y == label
            if len(rivals):
                chosen[:, own] = rivals[rng.integers(len(rivals), size=tries * int(own.sum()))].view(tries, -1)
        for goals in chosen:
            self.offer(others[goals])
        self.bisect(slice(None), 6)

    def linearize(self, steps: int = 8) -> None:
        """Project x onto the boundary of the network's linear piece at the last such point."""
        point = self.x
        for step in range(steps):
            slopes = map(self._slope, point.split(self.batch), self.y.split(self.batch), strict=True)
            lead, gradient = map(torch.cat, zip(*slopes, strict=True))
            downhill = point - gradient.sign() * (1 + point.abs())
            blocked = (self.allowed(downhill) == point) & (gradient != 0)  # these features stay where they are
            gradient = gradient.where(~blocked, 0)
            ahead = lead + (gradient * (self.x - point)).sum(1)
            length = (ahead / torch.linalg.vector_norm(gradient, dual(self.norm), dim=1)).nan_to_num(0, 0, 0)
            offset = (point - self.x).where(blocked, -length[:, None] * steepest(gradient, self.norm))
            self.offer(self.x + 1.01 * offset)
            # Damped, or it hops between pieces.
            point = point.lerp(self.allowed(self.x + offset), 1 / math.sqrt(step + 1))

    def _slope(self, points: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        points = points.detach().requires_grad_()
        return slope_of(lead_of(self.logits(points), y), points)


@torch.no_grad()
def labels_of(logits: Forward, points: Tensor, batch: int) -> Tensor:
    return torch.cat([logits(part).argmax(1) for part in points.split(batch)])


def slope_of(lead: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The `lead` (n,) at `points` (n, d), and its gradient there: 0 where it has none."""
    if not lead.requires_grad:
        return lead, torch.zeros_like(points)
    return lead.detach(), torch.autograd.grad(lead.sum(), points, materialize_grads=True)[0].nan_to_num(0)
