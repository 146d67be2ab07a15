"""The stored part of the Adversarial Spheres data. Training and test points are streamed instead."""

from codim.datasets.dataset import Dataset
from codim.geometry.manifolds import Spheres


def attack_starts(dimension: int, outer_radius: float, per_sphere: int, seed: int = 0) -> Dataset:
    """No training points, and as test points those that attacks start from, in R^`dimension`."""
    x, y = Spheres(dimension - 1, radii=(1.0, outer_radius)).sample(per_sphere, seed)
    return Dataset(x[:0], y[:0], x, y)
