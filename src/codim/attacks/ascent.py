"""Projected gradient ascent on any torch model: the loop behind FGSM, BIM and PGD."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from codim.attacks.balls import Ball, Bounds, Scalar, lengths, steepest
from codim.models.logits import Logits, check_labels

StepRule = Literal["pgd", "cleverhans", "sign"]
CLEVERHANS_FLOOR = 1e-6


@dataclass(frozen=True)
class Ascent:
    """How to climb. The rules differ only under L2.

    `pgd` steps along the unit gradient of logsumexp(other logits) − true logit, which is the
    cross-entropy's direction without its underflow. `cleverhans` shortens that step as cleverhans does
    where the batch-mean cross-entropy's gradient is below 1e-6. `sign` steps by the gradient's sign.
    """

    norm: float
    steps: int
    step_size: Scalar
    bounds: Bounds = None
    rule: StepRule = "pgd"


class Perturbed(NamedTuple):
    points: Tensor  # (budgets, n, ...)
    stalled: Tensor  # (budgets, n): the last step found no gradient


# (x, y, rising budgets, ascent, noise in [−1, 1]). A random start goes with a single budget.
Engine = Callable[[Tensor, Tensor, Sequence[Scalar], Ascent, Tensor | None], Perturbed]


def ascend(
    logits: Logits,
    x: Tensor,
    y: Tensor,
    budgets: Sequence[Scalar],
    ascent: Ascent,
    noise: Tensor | None,
    *,
    region: type[Ball] = Ball,
) -> Perturbed:
    """The autograd engine. A subclass of `Ball` as `region` narrows where the points may go."""
    heading = _Heading(logits, y, ascent)
    points, stalled = [], []
    shared = None  # the last state that no projection has touched: larger budgets go on from there
    for number, eps in enumerate(budgets, 1):
        ball = region(x, eps, ascent.norm, ascent.bounds)
        if shared is None:
            start = ball.start(noise)
            shared = 0, start, heading(start)
        first, point, direction = shared
        last = 1 if isinstance(eps, float) and eps == 0 else ascent.steps
        for step in range(first, last):
            if step > first:
                direction = heading(point)
                if number < len(budgets) and step * ascent.step_size <= eps:
                    shared = step, point, direction
            point = ball.project(_moved(point, direction, ascent.step_size))
        points.append(point)
        stalled.append(lengths(direction).flatten() == 0)
    return Perturbed(torch.stack(points), torch.stack(stalled))


def _moved(point: Tensor, direction: Tensor, size: Scalar) -> Tensor:
    return point.addcmul(direction, size) if isinstance(size, Tensor) else point.add(direction, alpha=size)


class _Heading:
    """The direction of one step from each point."""

    def __init__(self, logits: Logits, y: Tensor, ascent: Ascent) -> None:
        self.logits, self.y, self.ascent = logits, y, ascent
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
        (gradient,) = torch.autograd.grad(logits, points, pull, materialize_grads=True)
        if self.logits.checked and not math.isfinite(gradient.sum()):
            raise ValueError("the model's gradient is NaN or infinite")
        direction = steepest(gradient, math.inf if self.ascent.rule == "sign" else self.ascent.norm)
        if self.ascent.rule == "cleverhans" and self.ascent.norm == 2:
            doubt = (rivals.logsumexp(0) - logits.detach().gather(1, self.y[:, None])[:, 0]).sigmoid()
            length = lengths(gradient)
            direction *= (doubt.view_as(length) * length / (len(points) * CLEVERHANS_FLOOR)).clamp_max(1)
        return direction
