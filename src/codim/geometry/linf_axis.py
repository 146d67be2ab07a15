"""Theorem 1: the L2 distance from the inner of two concentric spheres in R^d to their L∞ decision axis, Λ∞.

Between the spheres, let the margin be the L∞ distance to the inner one less that to the outer one. It is
zero on Λ∞, and convex: the first is a distance to a convex set, the second a depth inside one. So a step to
the zero of its tangent plane never falls short of Λ∞, and such steps close in on Λ∞ from outside.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.geometry.norms import check_radii, check_whole
from codim.kernels import for_each_block
from codim.points import as_points

_MOST_STEPS = 5000
_BLOCK_VALUES = 2**14  # a step's dozen temporaries then stay in the cache
_TOLERANCE = 1e-12  # on a step's gain, relative to the outer radius


def pole_distance(ambient_dimension: int, radii: tuple[float, float] = (1.0, 3.0)) -> float:
    """How short an L2 change can fool the classifier of two concentric spheres that is most robust under L∞.

    This is Theorem 1's Δ: the distance from the inner sphere to the L∞ decision axis, measured outward along a
    coordinate axis. It shrinks as 1/√d, where d is the `ambient_dimension`.
    """
    check_whole("ambient_dimension", ambient_dimension, 2)
    check_radii(radii)
    inner, outer = radii
    spread = (outer - inner) * (outer + inner)
    # The quadratic's root in the form that does not cancel when the radii are close.
    return spread / (2 * inner + math.sqrt(4 * inner**2 + (ambient_dimension + 3) * spread))


def distance_to_linf_axis(x: ArrayLike, radii: tuple[float, float] = (1.0, 3.0), *, radial: bool = False) -> NDArray:
    """The L2 distances (n,) from points `x` (n, d) on the inner of two concentric spheres to their L∞ decision axis.

    With `radial`, each distance is measured straight outward from the centre, and is exact up to rounding. Otherwise it
    is the shortest that two local searches find in any direction. That always belongs to a real point of the axis, but
    it is not proved that no point is nearer.
    """
    check_radii(radii)
    points = as_points(x, "x").astype(float)
    if points.shape[1] < 2:
        raise ValueError(f"x must have shape (n, d) with d at least 2, not {points.shape}")
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if not np.allclose(lengths, radii[0], rtol=1e-4, atol=0):
        raise ValueError(f"x must lie on the inner sphere, of radius {radii[0]}")
    distances = np.empty(len(points))

    def work(rows: slice) -> None:
        # Λ∞ is unchanged by flipping and permuting coordinates, and no step disturbs this order.
        distances[rows] = _distances(-np.sort(-np.abs(points[rows]), axis=1) / lengths[rows], radii, radial=radial)

    for_each_block(work, len(points), 1 + _BLOCK_VALUES // points.shape[1])
    return distances


def _distances(outward: NDArray, radii: tuple[float, float], *, radial: bool) -> NDArray:
    start = radii[0] * outward
    along_radius = _descend(start, outward, radii, turn=False)
    if radial:
        return along_radius
    largest = np.zeros_like(start)
    largest[:, 0] = 1
    return np.min([along_radius, *(_descend(start, way, radii, turn=True) for way in (outward, largest))], 0)


def _descend(start: NDArray, direction: NDArray, radii: tuple[float, float], *, turn: bool) -> NDArray:
    """Newton's method from the outer sphere towards `start`. With `turn`, the ray follows the gradient."""
    direction = direction.copy()
    along = np.vecdot(start, direction)
    distance = np.sqrt(along**2 + radii[1] ** 2 - radii[0] ** 2) - along
    moving = np.arange(len(start))
    for _ in range(_MOST_STEPS):
        if not len(moving):
            break
        offset = distance[moving, None] * direction[moving]
        margin, gradient = _margin(start[moving] + offset, radii)
        if turn:
            direction[moving] = gradient / np.linalg.norm(gradient, axis=1, keepdims=True)
        shorter = (np.vecdot(gradient, offset) - margin) / np.vecdot(gradient, direction[moving])
        gain = distance[moving] - shorter
        distance[moving] = shorter
        moving = moving[gain > _TOLERANCE * radii[1]]
    return distance


def _margin(points: NDArray, radii: tuple[float, float]) -> tuple[NDArray, NDArray]:
    """The margin (n,) and its gradient (n, d), at points whose coordinates are non-negative and falling."""
    inner, outer = radii
    counts = np.arange(1, points.shape[1] + 1)
    sums, squares = points.cumsum(axis=1), (points**2).cumsum(axis=1)

    # A cube of half-side t meets the outer sphere with a corner: ‖x + t‖ = r₂.
    room = outer**2 - squares[:, -1:]
    to_outer = room / (sums[:, -1:] + np.sqrt(np.maximum(sums[:, -1:] ** 2 + counts[-1] * room, 0)))

    # It meets the inner one where ‖max(x − t, 0)‖ = r₁: a quadratic in the coordinates above t.
    above = (squares - 2 * points * sums + counts * points**2 < inner**2).sum(axis=1, keepdims=True)
    total, square = (np.take_along_axis(running, above - 1, axis=1) for running in (sums, squares))
    excess = square - inner**2
    to_inner = excess / (total + np.sqrt(total**2 - above * excess))

    contacts = (np.maximum(points - to_inner, 0), points + to_outer)
    inward, outward = (contact / contact.sum(axis=1, keepdims=True) for contact in contacts)
    return (to_inner - to_outer)[:, 0], inward + outward
