"""What a norm gives an attack: a random start, a steepest direction and a projection."""

import math

import numpy as np
import torch
from torch import Tensor

from codim.geometry.threat import Threat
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
