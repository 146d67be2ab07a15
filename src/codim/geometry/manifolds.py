"""The paper's manifolds (sections 4 and 8.1), tori and Swiss rolls, with any codimension and number of classes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.geometry.norms import NormLike, as_norm, check_whole
from codim.geometry.sampling_conditions import grid_side

Labelled = tuple[NDArray[np.float32], NDArray[np.int64]]


class Manifold(ABC):
    """The base of all synthetic data: each class is a surface of `dimension` k, in a space of d = k + `codim` features.

    To add a manifold, subclass it and write `reach`, `sample` and `_tangent_part`.

    Attributes:
        dimension: k, the number of directions along a class's surface.
        codim: The codimension d − k, the number of directions that lead off the surface.
        ambient_dimension: d, the number of features of a point.
        classes: The number of classes.
    """

    def __init__(self, dimension: int, codim: int, classes: int = 2) -> None:
        check_whole("dimension", dimension)
        check_whole("codim", codim)
        check_whole("classes", classes, 2)
        self.classes = int(classes)
        self.dimension = int(dimension)
        self.codim = int(codim)
        self.ambient_dimension = self.dimension + self.codim

    @abstractmethod
    def reach(self, norm: NormLike = 2) -> float:
        """Half the least distance between two classes, in `norm`: the best robustness possible (section 3)."""

    @abstractmethod
    def sample(self, per_class: int, seed: int | np.random.Generator = 0) -> Labelled:
        """Uniform random points (n, d) and their labels (n,): `per_class` from each class, class 0 first."""

    @abstractmethod
    def _tangent_part(self, x: NDArray, vectors: NDArray) -> NDArray:
        """Each vector's projection onto the tangent space at its point."""

    def normal_part(self, x: ArrayLike, vectors: ArrayLike) -> NDArray:
        """The part (n, d) of each of the `vectors` (n, d) that is at right angles to the manifold at `x` (n, d)."""
        x, vectors = np.broadcast_arrays(np.asarray(x, float), np.asarray(vectors, float))
        if x.shape[-1] != self.ambient_dimension:
            raise ValueError(f"points have {x.shape[-1]} coordinates, not {self.ambient_dimension}")
        return vectors - self._tangent_part(x, vectors)

    def normal_space(self, point: ArrayLike) -> NDArray:
        """An orthonormal basis (codim, d) of the directions at right angles to the manifold at one `point` (d,)."""
        probes = np.random.default_rng(0).standard_normal((self.dimension + 1, self.ambient_dimension))
        tangents = np.linalg.svd(probes - self.normal_part(point, probes), full_matrices=False).Vh[: self.dimension]
        return np.linalg.qr(tangents.T, "complete").Q[:, self.dimension :].T

    def angle_to_normal_space(self, x: ArrayLike, vectors: ArrayLike) -> NDArray:
        """How directly each of the `vectors` (n, d) leaves the manifold at `x` (n, d), as angles (n,) in degrees.

        At 0 a vector is normal to the manifold, and at 90 it runs along it (section 8.2). A zero vector gives NaN.
        """
        normal = self.normal_part(x, vectors)
        along = np.linalg.norm(np.asarray(vectors) - normal, axis=-1)
        across = np.linalg.norm(normal, axis=-1)
        return np.where(along + across > 0, np.degrees(np.arctan2(along, across)), np.nan)

    def _embed(self, *classes: NDArray) -> Labelled:
        """Pad each class's leading coordinates with zeros."""
        y = np.repeat(np.arange(len(classes)), [len(points) for points in classes])
        x = np.zeros((len(y), self.ambient_dimension), np.float32)
        np.concatenate(classes, out=x[:, : classes[0].shape[1]])
        return x, y


class Hypersurfaces(Manifold):
    """Manifolds in the first k + 1 coordinates, where each point has one normal direction."""

    @abstractmethod
    def _normal(self, x: NDArray) -> NDArray:
        """Normals (..., k + 1) of any length, at points of which `x` (..., k + 1) holds those coordinates."""

    def _tangent_part(self, x: NDArray, vectors: NDArray) -> NDArray:
        span, tangent = self.dimension + 1, np.zeros(vectors.shape)
        normal, within = self._normal(x[..., :span]), vectors[..., :span]
        normal = normal / np.linalg.norm(normal, axis=-1, keepdims=True)
        tangent[..., :span] = within - normal * np.sum(within * normal, axis=-1, keepdims=True)
        return tangent


def reach_across(gap: float, norm: NormLike, span: int) -> float:
    """The reach of parallel surfaces `gap` apart, whose normals take every direction in `span` coordinates.

    Under L∞ they are closest where the normal is a diagonal.
    """
    return gap / 2 / (1 if as_norm(norm) == 2 else math.sqrt(span))


class Spheres(Hypersurfaces):
    """Concentric spheres, with a class for each of the rising `radii`. The innermost is class 0.

    They lie in the first `dimension` + 1 features, so `dimension=2` gives ordinary spheres. All other features are 0.
    """

    def __init__(self, dimension: int, codim: int = 1, radii: Sequence[float] = (1.0, 3.0)) -> None:
        super().__init__(dimension, codim, len(radii))
        if not all(inner < outer for inner, outer in pairwise([0, *radii])):
            raise ValueError(f"radii must be positive and rising, not {radii}")
        self.radii = radii

    def reach(self, norm: NormLike = 2) -> float:
        return reach_across(min(outer - inner for inner, outer in pairwise(self.radii)), norm, self.dimension + 1)

    def sample(self, per_class: int, seed: int | np.random.Generator = 0) -> Labelled:
        directions = np.random.default_rng(seed).standard_normal((self.classes, per_class, self.dimension + 1))
        for rows, radius in zip(directions, self.radii, strict=True):
            for block in np.array_split(rows, 1 + rows.size // 2**16):  # each stays in the cache
                block /= np.linalg.norm(block, axis=-1, keepdims=True)
                block *= radius
        return self._embed(*directions)

    def _normal(self, x: NDArray) -> NDArray:
        return x


class Circles(Spheres):
    """Concentric circles in the first two of 1 + `codim` features, with a class for each of the rising `radii`."""

    def __init__(self, codim: int = 1, radii: Sequence[float] = (1.0, 3.0)) -> None:
        super().__init__(1, codim, radii)


class Planes(Manifold):
    """Parallel squares, or cubes of any `dimension`, one for each class.

    The first `dimension` features run from −`half_side` to `half_side`. The last feature is the class's number times
    `gap`, and all others are 0.
    """

    def __init__(
        self, codim: int = 1, dimension: int = 2, half_side: float = 10.0, gap: float = 2.0, classes: int = 2
    ) -> None:
        super().__init__(dimension, codim, classes)
        if not (half_side > 0 and gap > 0):
            raise ValueError(f"half_side and gap must be positive, not {half_side} and {gap}")
        self.half_side = half_side
        self.gap = gap

    def reach(self, norm: NormLike = 2) -> float:
        return reach_across(self.gap, norm, 1)

    def sample(self, per_class: int, seed: int | np.random.Generator = 0) -> Labelled:
        shape = (self.classes, per_class, self.dimension)
        return self._embed(*np.random.default_rng(seed).uniform(-self.half_side, self.half_side, shape))

    def grid(self, cover: float, *, staggered: bool = False) -> Labelled:
        """The paper's training set: points (n, d) and labels (n,) on a grid that is a δ-cover for δ = `cover`.

        The grid is centred, and its spacing is 2·cover/√dimension (section 6). With `staggered`, each odd class's grid
        is shifted by half a cell. That grid has one more point along each axis so that it still covers, and its
        outermost points are drawn in to the plane's edge.
        """
        axis, spacing = self._axis(cover)
        shifted = np.append(axis, axis[-1] + spacing) - spacing / 2
        other = shifted.clip(-self.half_side, self.half_side) if staggered else axis
        return self._embed(*(self._lattice(other if label % 2 else axis) for label in range(self.classes)))

    def cell_centres(self, cover: float) -> Labelled:
        """The paper's test set: the points (n, d) that are farthest from `grid(cover)`, and their labels (n,)."""
        axis, spacing = self._axis(cover)
        centres = self._lattice(axis[:-1] + spacing / 2)
        return self._embed(*[centres] * self.classes)

    def _axis(self, cover: float) -> tuple[NDArray, float]:
        spacing = 2 * cover / math.sqrt(self.dimension)
        if not 0 < spacing < 2 * self.half_side:
            raise ValueError(f"cover must be positive and leave two grid points an axis, not {cover}")
        count = grid_side(self.dimension, cover, self.half_side)
        if self.classes * count**self.dimension * self.ambient_dimension > 2**29:
            raise ValueError(f"a {cover}-cover needs {count}^{self.dimension} points a plane: over 2 GB")
        return (np.arange(count) - (count - 1) / 2) * spacing, spacing

    def _lattice(self, axis: NDArray) -> NDArray:
        return np.stack(np.meshgrid(*[axis] * self.dimension, indexing="ij"), -1).reshape(-1, self.dimension)

    def _embed(self, *classes: NDArray) -> Labelled:
        x, y = super()._embed(*classes)
        x[:, -1] = self.gap * y
        return x, y

    def _tangent_part(self, x: NDArray, vectors: NDArray) -> NDArray:
        along_plane = np.arange(self.ambient_dimension) < self.dimension
        return vectors * along_plane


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
