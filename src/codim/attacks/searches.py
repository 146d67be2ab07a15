"""The searches of the suite: ascent within a budget, random search, and steps toward the nearest error."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from codim.engines.ascent import Ball, steepest
from codim.geometry.norms import dual
from codim.geometry.threat import Threat
from codim.models.outputs import lead_of

Forward = Callable[[Tensor], Tensor]
MARGIN = 1e-4  # of a distance: more than rounding changes it by


class Search:
    """Lowers the lead of the points `x` (n, d) within `eps` (n, 1), and keeps the `best` (n, d) it sees.

    The lead is over the classes `target` (n,), or else over any rival. A point leaves once that is below 0.
    """

    def __init__(
        self, forward: Forward, x: Tensor, y: Tensor, eps: Tensor, threat: Threat, target: Tensor | None = None
    ) -> None:
        self.forward, self.y, self.target = forward, y, target
        self.ball = Ball(x, eps, threat)
        self.eps, self.rows = eps, torch.arange(len(x), device=x.device)
        self.best, self.lead = x.clone(), x.new_full((len(x),), math.inf)
        rounding = torch.finfo(x.dtype).eps * torch.linalg.vector_norm(x, threat.norm, dim=1, keepdim=True)
        self.is_coarse = bool((rounding > MARGIN * eps).any())

    def pgd(self, steps: int, start: Tensor, pace: float = 1.0) -> None:
        """PGD from `start` (n, d). Its step shrinks to nothing."""
        point = self._inside(start)
        for step in range(steps + 1):
            with torch.set_grad_enabled(step < steps):
                logits = self.forward(point.requires_grad_())
            self._record(point.detach(), logits.detach())
            if not logits.requires_grad:
                return
            if self.target is None:
                pull = logits.detach().scatter(1, self.y[:, None], -math.inf).softmax(1)
            else:
                pull = torch.zeros_like(logits).scatter_(1, self.target[self.rows, None], 1.0)
            pull.scatter_(1, self.y[:, None], -1.0)
            (gradient,) = torch.autograd.grad(logits, point, pull, materialize_grads=True)
            point, gradient = point.detach(), gradient.nan_to_num(0)
            if self.ball.box is not None and self.ball.norm == 2:  # or the box would eat the step's length
                gradient *= torch.where(gradient > 0, point < self.ball.box[1], point > self.ball.box[0])
            heat = pace * (1 + math.cos(math.pi * step / steps)) / 2
            size = self.eps * (2 * heat if self.ball.norm == 2 else heat)
            if not len(point := self._next(point.addcmul(steepest(gradient, self.ball.norm), size), heat)):
                return

    @torch.no_grad()
    def random_patches(self, queries: int, rng: np.random.Generator, start: Tensor, shape: tuple[int, ...]) -> None:
        """Random search without gradients: push one patch up or down, and keep the change if it helps."""
        point = self._inside(start)
        for query in range(queries + 1):
            self._record(point, self.forward(point))
            share = 0.2 * 0.025 ** (query / queries)
            push = self.ball.free(torch.from_numpy(_patches(rng, len(point), shape, share)).to(point))
            if self.ball.norm == 2:
                push = steepest(push, 2) * math.sqrt(share) / 2
            if not len(point := self._next(self.best[self.rows].addcmul_(push, 2 * self.eps), 0)):
                return

    def _record(self, points: Tensor, logits: Tensor) -> None:
        if self.target is None:
            lead = lead_of(logits, self.y)
        else:
            lead = (logits.gather(1, self.y[:, None]) - logits.gather(1, self.target[self.rows, None]))[:, 0]
        (lower,) = torch.where(lead <= self.lead[self.rows])
        self.best[self.rows[lower]], self.lead[self.rows[lower]] = points[lower], lead[lower]

    def _next(self, points: Tensor, heat: float) -> Tensor:
        """Where a step to `points` ends. The fooled rows leave the search."""
        if not (kept := self.lead[self.rows] >= 0).all():
            self.rows, self.y, self.eps, points = self.rows[kept], self.y[kept], self.eps[kept], points[kept]
            self.ball = Ball(self.ball.centre[kept], self.eps, self.ball.threat)
        return self._inside(points)

    def _inside(self, points: Tensor) -> Tensor:
        """The projection. Where floats are far apart, it rounds toward the centre so as to stay in the ball."""
        if not self.is_coarse:
            return self.ball.project(points)
        centre, around_zero = self.ball.centre, Ball(0 * points, self.eps, Threat(self.ball.norm))
        offset = around_zero.project(self.ball.clip_to_box(points) - centre)
        points = centre + offset
        return self.ball.clip_to_box(points.where((points - centre).abs() <= offset.abs(), points.nextafter(centre)))


class Shrinking(Search):
    """A search whose ball shrinks while the point is fooled, and otherwise grows. `best` is its nearest error."""

    def __init__(
        self, forward: Forward, x: Tensor, y: Tensor, eps: Tensor, threat: Threat, target: Tensor | None = None
    ) -> None:
        super().__init__(forward, x, y, eps, threat, target)
        self.nearest = torch.full_like(eps, math.inf)

    def _record(self, points: Tensor, logits: Tensor) -> None:
        self.wrong = logits.argmax(1, keepdim=True) != self.y[:, None]
        self.distance = torch.linalg.vector_norm(points - self.ball.centre, self.ball.norm, dim=1, keepdim=True)
        (rows, _) = torch.where(self.wrong & (self.distance < self.nearest))
        self.best[rows], self.nearest[rows], self.lead[rows] = points[rows], self.distance[rows], 0

    def _next(self, points: Tensor, heat: float) -> Tensor:
        factor = 1.002 + 0.3 * heat**2
        self.eps = torch.where(self.wrong, self.distance / factor, self.nearest.minimum(self.eps * factor))
        self.ball = Ball(self.ball.centre, self.eps, self.ball.threat)
        return self._inside(points)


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
