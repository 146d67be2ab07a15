"""Training and test sets on the paper's manifolds (section 8.1)."""

import numpy as np

from codim.datasets.dataset import Dataset
from codim.geometry.manifolds import Planes, Spheres


def spheres(dimension: int, codim: int, samples: int, seed: int = 0) -> Dataset:
    """`samples` random points on each sphere, for training and again for testing. Circles: dimension 1."""
    manifold, rng = Spheres(dimension, codim), np.random.default_rng(seed)
    return Dataset(*manifold.sample(samples, rng), *manifold.sample(samples, rng))


def planes(codim: int, cover: float, dimension: int = 2) -> Dataset:
    """A grid that is a `cover`-cover for training, and its cell centres for testing."""
    manifold = Planes(codim, dimension)
    return Dataset(*manifold.grid(cover), *manifold.cell_centres(cover))
