"""Projected gradient ascent by autograd, within a norm's ball: the plain loop that every faster engine must match."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from codim.geometry.threat import Threat
from codim.models.outputs import Logits, check_labels
from codim.runtime import Scalar


def lengths(vectors: Tensor) -> Tensor:
    """Each row's L2 length, shaped to broadcast against `vectors`."""
    return torch.linalg.vector_norm(vectors, dim=_row_axes(vectors), keepdim=True)


def steepest(gradient: Tensor, norm: float) -> Tensor:
    """The unit vectors of `norm` that go farthest along `gradient`; zero where it is zero."""
    if norm != 2:
        return gradient.sign()
    if gradient.is_cpu:  # looking first saves three passes, but would stall a GPU
        length = lengths(gradient)
        if length.min() > 1e-15 and length.max() < 1e15:
            return gradient / length
    # Scaling first keeps the squares from underflowing or overflowing.
    largest = gradient.abs().amax(dim=_row_axes(gradient), keepdim=True)
    scaled = gradient / largest.clamp_min_(torch.finfo(gradient.dtype).tiny)
    return scaled.div_(lengths(scaled).clamp_min_(torch.finfo(gradient.dtype).tiny))


def cube_noise(rng: np.random.Generator, like: Tensor) -> Tensor:
    """Uniform noise in [−1, 1], the same on every device. Raw bits cost a third of `rng.random`."""
    count = like.numel()
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.int32)[:count]
    noise = bits.astype(np.float32).reshape(like.shape)
    noise *= np.float32(2**-31)
    return torch.from_numpy(noise).to(like, non_blocking=True)


class Ball:
    """The points within `eps` of each row of `centre` that `threat` allows."""

    def __init__(self, centre: Tensor, eps: Scalar, threat: Threat) -> None:
        self.centre, self.eps, self.threat, self.norm = centre, eps, threat, threat.norm
        self.box, self.movable = threat.bounds, None
        if not threat.uniform:
            sides = map(centre.new_tensor, threat.bounds or (-math.inf, math.inf))
            low, high = (side.view(centre.shape[1:]) if side.ndim else side for side in sides)
            self.box = low, high
            if threat.fixed is not None:
                fixed = torch.tensor(threat.fixed, device=centre.device).view(centre.shape[1:])
                self.box = centre.where(fixed, low), centre.where(fixed, high)
            if threat.immovable is not None:
                self.movable = torch.tensor(~threat.immovable, device=centre.device).view(centre.shape[1:])
        if self.norm == math.inf:
            self.low, self.high = self.clip_to_box(centre - eps), self.clip_to_box(centre + eps)

    def project(self, points: Tensor) -> Tensor:
        if self.norm == math.inf:
            return points.clamp(self.low, self.high)
        offset = self.clip_to_box(points) - self.centre
        shrink = (self.eps / lengths(offset).clamp_min_(torch.finfo(offset.dtype).tiny)).clamp_max_(1)
        return self.clip_to_box(self.centre.addcmul(offset, shrink))

    def step(self, points: Tensor, direction: Tensor, size: Scalar) -> Tensor:
        moved = points.addcmul(direction, size) if isinstance(size, Tensor) else points.add(direction, alpha=size)
        return self.project(moved)

    def start(self, noise: Tensor | None) -> Tensor:
        """The centre, or as in cleverhans a point of the cube of half-side `eps`, projected."""
        if noise is None:
            return self.centre
        corner = self.centre + self.eps * self.free(noise)
        return self.clip_to_box(Ball(self.centre, self.eps, Threat(self.norm)).project(corner))

    def free(self, vectors: Tensor) -> Tensor:
        """Zero the part of `vectors` in features that cannot move, which would eat the length of an L2 step."""
        return vectors if self.movable is None else vectors.where(self.movable, 0)

    def clip_to_box(self, points: Tensor) -> Tensor:
        return points if self.box is None else points.clamp(*self.box)


def _row_axes(vectors: Tensor) -> tuple[int, ...]:
    return tuple(range(1, vectors.ndim))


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
