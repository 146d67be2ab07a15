"""Interleaved Swiss rolls: classes that wind around each other."""

import numpy as np
from numpy.typing import NDArray

from codim.geometry.manifolds import Hypersurfaces, Labelled, reach_across
from codim.geometry.norms import NormLike

_GAP = 2.0
_HALF_SIDE = 5.0
_FIRST_ANGLE, _LAST_ANGLE = np.pi, 4 * np.pi


class SwissRolls(Hypersurfaces):
    """Interleaved spirals of 1.5 turns in the first two features, one for each class, and 2 apart.

    Each is drawn out from −5 to 5 along `dimension` − 1 further features. The spirals are involutes of one circle.
    Unlike Archimedes's spirals those are parallel, so the reach is known exactly.
    """

    def __init__(self, codim: int = 1, dimension: int = 2, classes: int = 2) -> None:
        super().__init__(dimension, codim, classes)
        self.base_radius = _GAP * self.classes / (2 * np.pi)

    def reach(self, norm: NormLike = 2) -> float:
        return reach_across(_GAP, norm, 2)

    def sample(self, per_class: int, seed: int | np.random.Generator = 0) -> Labelled:
        rng, shape = np.random.default_rng(seed), (self.classes, per_class)
        angle = np.sqrt(rng.uniform(_FIRST_ANGLE**2, _LAST_ANGLE**2, shape))  # the length grows as its square
        start = 2 * np.pi * np.arange(self.classes)[:, None] / self.classes
        spiral = self.base_radius * np.exp(1j * (start + angle)) * (1 - 1j * angle)
        flat = rng.uniform(-_HALF_SIDE, _HALF_SIDE, (*shape, self.dimension - 1))
        return self._embed(*np.dstack([spiral.real, spiral.imag, flat]))

    def _normal(self, x: NDArray) -> NDArray:
        """The normals run along the thread that unwinds from the circle."""
        spiral = x[..., 0] + 1j * x[..., 1]
        thread = 1j * spiral / (1 - 1j * np.sqrt(np.abs(spiral / self.base_radius) ** 2 - 1))
        normal = np.zeros(x.shape)
        normal[..., 0], normal[..., 1] = thread.real, thread.imag
        return normal
