"""Points on two concentric spheres: stored ones that attacks start from, and streamed ones for training and tests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from codim.datasets.dataset import Dataset
from codim.geometry.manifolds import Spheres


def attack_starts(dimension: int, outer_radius: float, per_sphere: int, seed: int = 0) -> Dataset:
    """No training points, and as test points those that attacks start from, in R^`dimension`."""
    x, y = Spheres(dimension - 1, radii=(1.0, outer_radius)).sample(per_sphere, seed)
    return Dataset(x[:0], y[:0], x, y)


EPOCH_POINTS = 10_000
BLOCK_POINTS = 1_000


def generator_from(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """A torch generator seeded by `rng`. It draws normals twice as fast as NumPy, and spares a GPU the transfer."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**62)))


def on_unit_sphere(count: int, dimension: int, generator: torch.Generator) -> Tensor:
    """Uniform points (count, dimension)."""
    normals = torch.randn(count, dimension, generator=generator, device=generator.device)
    return normals.div_(torch.linalg.vector_norm(normals, dim=1, keepdim=True))


@dataclass(frozen=True)
class SphereStream:
    """A source of `Batches` of fresh points, each on either sphere with equal chance.

    With `training_set`, only that many points ever occur. They are still not stored: an epoch picks some
    of their blocks at random, and draws each again from its own seed.
    """

    dimension: int
    outer_radius: float
    device: torch.device
    training_set: int | None = None
    seed: int = 0

    def __len__(self) -> int:
        return EPOCH_POINTS

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        if self.training_set is None:
            x, y = self.draw(EPOCH_POINTS, rng)
        else:
            picked = rng.integers(self.training_set // BLOCK_POINTS, size=EPOCH_POINTS // BLOCK_POINTS)
            blocks = [self.draw(BLOCK_POINTS, np.random.default_rng([self.seed, block])) for block in picked]
            order = torch.from_numpy(rng.permutation(EPOCH_POINTS)).to(self.device)
            x, y = (torch.cat(part)[order] for part in zip(*blocks, strict=True))
        return zip(x.split(batch_size), y.split(batch_size), strict=True)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Points (count, dimension) and their labels (count,): 0 on the inner sphere, 1 on the outer."""
        generator = generator_from(rng, self.device)
        y = torch.randint(2, (count,), generator=generator, device=self.device)
        radii = torch.where(y == 1, self.outer_radius, 1.0)
        return on_unit_sphere(count, self.dimension, generator).mul_(radii[:, None]), y
