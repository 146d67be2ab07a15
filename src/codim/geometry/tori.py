"""Nested tori: classes with curvature of both signs."""

import numpy as np
from numpy.typing import NDArray

from codim.geometry.manifolds import Hypersurfaces, Labelled, reach_across
from codim.geometry.norms import NormLike

_GAP = 2.0


class Tori(Hypersurfaces):
    """Nested tori in the first three of 2 + `codim` features, one for each class. The innermost is class 0.

    They are tubes of radii 1, 3, 5… around one circle.
    """

    def __init__(self, codim: int = 1, classes: int = 2) -> None:
        super().__init__(2, codim, classes)
        self.radii = 1 + _GAP * np.arange(self.classes)
        self.core_radius = self.radii[-1] + _GAP  # which leaves the outermost a hole

    def reach(self, norm: NormLike = 2) -> float:
        return reach_across(_GAP, norm, 3)

    def sample(self, per_class: int, seed: int | np.random.Generator = 0) -> Labelled:
        around, share = np.random.default_rng(seed).uniform(-np.pi, np.pi, (2, self.classes, per_class))
        radius = self.radii[:, None]
        # The area up to the angle θ around the tube grows as θ + ratio·sin θ. Newton's method inverts that.
        ratio, angle = radius / self.core_radius, share
        for _ in range(20):
            angle = angle - (angle + ratio * np.sin(angle) - share) / (1 + ratio * np.cos(angle))
        out = self.core_radius + radius * np.cos(angle)
        return self._embed(*np.stack([out * np.cos(around), out * np.sin(around), radius * np.sin(angle)], -1))

    def _normal(self, x: NDArray) -> NDArray:
        flat = x * [1, 1, 0]
        return x - self.core_radius * flat / np.linalg.norm(flat, axis=-1, keepdims=True)
