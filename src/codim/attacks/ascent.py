"""Projected gradient ascent on any torch model: the loop behind FGSM, BIM and PGD."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from codim.attacks.balls import Ball, lengths, steepest
from codim.geometry.threat import Threat
from codim.models.logits import Logits, check_labels
from codim.runtime import Scalar

StepRule = Literal["pgd", "cleverhans", "sign"]
BAD_GRADIENT = "the model's gradient is NaN or infinite"
_CLEVERHANS_FLOOR = 1e-6


@dataclass(frozen=True)
class Ascent:
    """The settings of an ascent. The rules differ only under L2.

    `pgd` steps along the unit gradient of logsumexp(other logits) − true logit, which is the
    cross-entropy's direction without its underflow. `cleverhans` shortens that step as cleverhans does
    where the batch-mean cross-entropy's gradient is below 1e-6. `sign` steps by the gradient's sign.
    """

    threat: Threat
    steps: int
    step_size: Scalar
    rule: StepRule = "pgd"

    def floor(self, batch: int) -> float:
        """The length of one point's cross-entropy gradient below which the step shrinks."""
        return _CLEVERHANS_FLOOR * batch if self.rule == "cleverhans" and self.threat.norm == 2 else 0.0


class Region(Protocol):
    @property
    def eps(self) -> Scalar: ...

    def step(self, points: Any, direction: Any, size: Scalar, /) -> Any:
        """Move, and project back into the region."""


class AscentResult(NamedTuple):
    points: Tensor  # (budgets, n, ...)
    stalled: Tensor  # (budgets, n): the last step found no gradient


# (x, y, rising budgets, ascent, noise in [−1, 1]). A random start goes with a single budget.
Engine = Callable[[Tensor, Tensor, Sequence[Scalar], Ascent, Tensor | None], AscentResult]


def ascend(
    logits: Logits,
    x: Tensor,
    y: Tensor,
    budgets: Sequence[Scalar],
    ascent: Ascent,
    noise: Tensor | None,
    *,
    region: type[Ball] = Ball,
) -> AscentResult:
    """The autograd engine. A subclass of `Ball` as `region` narrows where the points may go."""
    balls = [region(x, eps, ascent.threat) for eps in budgets]
    heading = _Heading(logits, y, ascent, balls[0].free)
    points, directions = zip(*walk(balls[0].start(noise), heading, balls, ascent), strict=True)
    return AscentResult(torch.stack(points), torch.stack([lengths(last).flatten() == 0 for last in directions]))


def walk(
    start: Any, heading: Callable[[Any], Any], balls: Sequence[Region], ascent: Ascent
) -> Iterator[tuple[Any, Any]]:
    """Yield the last points in each of the growing `balls`, and the heading that led to them."""
    shared = 0, start, heading(start)  # the last state that no projection has touched: larger balls go on from there
    for ball in balls:
        first, point, direction = shared
        last = 1 if isinstance(ball.eps, float) and ball.eps == 0 else ascent.steps
        for step in range(first, last):
            if step > first:
                direction = heading(point)
                if ball is not balls[-1] and step * ascent.step_size <= ball.eps:
                    shared = step, point, direction
            point = ball.step(point, direction, ascent.step_size)
        yield point, direction


class _Heading:
    """The direction of one step from each point."""

    def __init__(self, logits: Logits, y: Tensor, ascent: Ascent, free: Callable[[Tensor], Tensor]) -> None:
        self.logits, self.y, self.ascent, self.free = logits, y, ascent, free
        self.masks: tuple[Tensor, Tensor] | None = None

    def __call__(self, points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        logits = self.logits(points)
        if self.masks is None:  # the first pass tells how many classes there are
            if self.logits.checked:
                check_labels(self.y, logits.shape[1])
            blank, true = torch.zeros_like(logits.T, memory_format=torch.contiguous_format), self.y[None]
            self.masks = blank.scatter(0, true, -math.inf), blank.scatter(0, true, 1.0)
        if not logits.requires_grad:
            return torch.zeros_like(points)
        # Classes go first, since a softmax along a short last axis does not vectorise.
        rivals = self.masks[0] + logits.detach().T
        pull = rivals.softmax(0).sub_(self.masks[1]).T
        gradient = self.free(torch.autograd.grad(logits, points, pull, materialize_grads=True)[0])
        if self.logits.checked and not math.isfinite(gradient.sum()):
            raise ValueError(BAD_GRADIENT)
        direction = steepest(gradient, math.inf if self.ascent.rule == "sign" else self.ascent.threat.norm)
        if floor := self.ascent.floor(len(points)):
            doubt = (rivals.logsumexp(0) - logits.detach().gather(1, self.y[:, None])[:, 0]).sigmoid()
            length = lengths(gradient)
            direction *= (doubt.view_as(length) * length / floor).clamp_max(1)
        return direction
