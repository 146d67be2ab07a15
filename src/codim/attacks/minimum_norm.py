"""Search for each point's smallest misclassifying perturbation. What it finds bounds the radius from above."""

import math

import numpy as np
import torch
from torch import Tensor

from codim.attacks.ascent import Ascent, ascend
from codim.attacks.balls import cube_noise, steepest
from codim.attacks.paths import default_step
from codim.geometry.norms import dual
from codim.models.logits import Logits

_BISECTIONS = 14


class SmallestFound:
    """The nearest misclassified `witness` (n, d) so far, and its `distance` (n,): inf until there is one."""

    def __init__(self, logits: Logits, x: Tensor, y: Tensor, norm: float) -> None:
        self.logits, self.x, self.y, self.norm = logits, x, y, norm
        self.witness, self.distance = torch.full_like(x, math.nan), x.new_full((len(x),), math.inf)
        self.offer(x)

    @torch.no_grad()
    def offer(self, points: Tensor) -> None:
        """Keep those of `points` (n, d) that are misclassified and nearer."""
        distance = torch.linalg.vector_norm(points - self.x, self.norm, dim=1)
        (rows,) = torch.where(distance < self.distance)
        if len(rows):
            rows = rows[self.logits(points[rows]).argmax(1) != self.y[rows]]
            self.witness[rows], self.distance[rows] = points[rows], distance[rows]

    def bisect(self) -> None:
        """Draw each witness in along its ray, to the boundary."""
        safe = self.x
        for _ in range(_BISECTIONS):
            before, middle = self.distance.clone(), (safe + self.witness) / 2
            self.offer(middle)
            safe = torch.where((self.distance < before)[:, None], safe, middle)

    def probe(self, others: Tensor, rng: np.random.Generator, tries: int = 8) -> None:
        """Gradient-free: head for points of `others` (m, d) that get another label. Flat regions can't stop it."""
        labels = self.logits(others).argmax(1)
        for label in self.y.unique():
            rivals = others[labels != label]
            for _ in range(tries if len(rivals) else 0):
                chosen = rivals[rng.integers(len(rivals), size=len(self.x))]
                self.offer(chosen.where((self.y == label)[:, None], self.witness))
        self.bisect()

    def linearize(self, steps: int = 12) -> None:
        """Minimum-norm: project x onto the boundary of the network's linear piece at the last such point."""
        point = self.x
        for step in range(steps):
            point = point.detach().requires_grad_()
            logits = self.logits(point)
            lead = logits.gather(1, self.y[:, None])[:, 0] - logits.scatter(1, self.y[:, None], -math.inf).amax(1)
            (gradient,) = torch.autograd.grad(lead.sum(), point)
            point = point.detach()
            ahead = lead.detach() + (gradient * (self.x - point)).sum(1)
            length = (ahead / torch.linalg.vector_norm(gradient, dual(self.norm), dim=1)).nan_to_num(0, 0, 0)
            offset = -length[:, None] * steepest(gradient, self.norm)
            self.offer(self.x + 1.01 * offset)
            point = point.lerp(self.x + offset, 1 / math.sqrt(step + 1))  # damped, or it hops between pieces
        self.bisect()

    def restart(self, rng: np.random.Generator, steps: int = 15) -> None:
        """PGD from a random start, just inside each point's best distance."""
        eps = 0.98 * self.distance.nan_to_num(posinf=0)[:, None]
        ascent = Ascent(self.norm, steps, default_step(1, steps) * eps)
        self.offer(ascend(self.logits, self.x, self.y, [eps], ascent, cube_noise(rng, self.x)).points[0])
