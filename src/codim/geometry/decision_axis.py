"""The decision axis, reach and cover radius of finite samples, under any p-norm (sections 3 and 5).

The decision axis of a sample is also the decision boundary of 1-NN on it, in the same norm.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from contourpy import contour_generator
from numpy.typing import ArrayLike, NDArray

from codim.geometry.norms import NormLike, as_exponent, check_positive, check_whole
from codim.geometry.separation import class_separation, searcher, without_constants
from codim.neighbors.search import suits_tree
from codim.points import as_labels, as_points

Window = tuple[float, float, float, float]  # left, right, bottom, top

_OWN_NORMS = 2, np.inf  # SciPy searches under the others
_THINNING, _SUSPECTS = 16, 32
_BISECTIONS = 45


def distance_to(samples: ArrayLike, norm: NormLike = 2) -> Callable[[ArrayLike], NDArray]:
    """A function from queries (m, d) to their distances (m,) from the nearest of `samples` (n, d)."""
    p, points = as_exponent(norm), _some_points(samples, "samples")
    if p in _OWN_NORMS:
        search = searcher(points, p)

        def distances(queries: ArrayLike) -> NDArray:
            checked = as_points(queries, "queries", points.shape[1])
            rows = np.arange(len(checked))
            return search(checked, rows, rows)[0] if len(rows) else np.empty(0)

        return distances
    from scipy.spatial import KDTree

    tree = KDTree(points)
    return lambda queries: tree.query(as_points(queries, "queries", points.shape[1]), p=p)[0]


def cover_radius(samples: ArrayLike, manifold: ArrayLike, norm: NormLike = 2) -> float:
    """How densely `samples` (n, d) cover a manifold: the largest distance from any of its points to the nearest sample.

    `manifold` (m, d) holds many points of the manifold. The result is the least δ for which the samples are a δ-cover
    of those points. If they leave gaps of up to η themselves, the δ of the whole manifold is at most η larger. `norm`
    is any p ≥ 1, or "inf".
    """
    points = _some_points(samples, "samples")
    points, queries = without_constants(
        points, as_points(_some_points(manifold, "manifold"), "manifold", points.shape[1])
    )
    distance = distance_to(points, norm)
    if suits_tree(*points.shape) or len(queries) <= _SUSPECTS:
        return float(distance(queries).max())
    # A few samples already bring most points nearer than the farthest one.
    few = np.random.default_rng(0).integers(len(points), size=1 + len(points) // _THINNING)
    ceilings = distance_to(points[few], norm)(queries)
    floor = distance(queries[np.argsort(ceilings)[-_SUSPECTS:]]).max()
    return float(distance(queries[ceilings > floor]).max(initial=floor))


def reach(x: ArrayLike, y: ArrayLike, norm: NormLike = 2) -> float:
    """Half the distance between the two closest points of `x` (n, d) that have different labels in `y` (n,).

    That is the distance from the points to their decision axis, so no classifier is robust on all of them to changes
    that long. A sample's reach is never below that of the manifolds it was drawn from. `norm` is any p ≥ 1, or "inf".
    """
    if as_exponent(norm) in _OWN_NORMS:
        return float(class_separation(_some_points(x, "x"), y, as_exponent(norm)).reach[0])
    classes = _split(x, y)
    gaps = (distance_to(classes[i], norm)(np.concatenate(classes[:i])).min() for i in range(1, len(classes)))
    return float(min(gaps)) / 2


def decision_axis(
    x: ArrayLike, y: ArrayLike, norm: NormLike = 2, *, window: Window | None = None, resolution: int = 200
) -> list[NDArray]:
    """Trace the curves in the plane that are equally far from the two nearest classes.

    Args:
        x, y: Points (n, 2) and their labels (n,).
        norm: Any p ≥ 1, or "inf". Under L1 and L∞ whole regions can tie, and one curve along each is given.
        window: The area (left, right, bottom, top) to trace. The default is the points' bounding box, with a margin.
        resolution: The number of points along each side of the grid. The curves are right to within one of its cells.

    Returns:
        A list of curves, each an array (m, 2) of points to join with lines.
    """
    points = _some_points(x, "x", planar=True)
    if window is None:
        padding = np.ptp(points, axis=0).max() / 4
        (left, bottom), (right, top) = points.min(axis=0) - padding, points.max(axis=0) + padding
        window = (left, right, bottom, top)
    grid = _grid(window, resolution)
    distances = np.stack([distance_to(members, norm)(grid) for members in _split(points, y)])
    nearest = distances.min(axis=0)
    lines = []
    for first, second in combinations(distances, 2):
        third_is_nearer = np.minimum(first, second) > nearest
        lines += _zero_lines(grid, np.ma.array(first - second, mask=third_is_nearer), resolution)
    return lines


def tube_boundary(
    samples: ArrayLike, eps: float, norm: NormLike = 2, *, window: Window, resolution: int = 200
) -> list[NDArray]:
    """Trace the curves in the plane whose distance from the nearest of the `samples` (n, 2) is `eps`.

    The other arguments and the result are those of `decision_axis`.
    """
    check_positive(eps=eps)
    grid = _grid(window, resolution)
    distances = distance_to(_some_points(samples, "samples", planar=True), norm)(grid)
    return _zero_lines(grid, distances - eps, resolution)


def axis_crossings(x: ArrayLike, y: ArrayLike, starts: ArrayLike, ends: ArrayLike, norm: NormLike = 2) -> NDArray:
    """Find where each segment from `starts` (m, d) to `ends` (m, d) crosses the decision axis, as points (m, d).

    The axis is that of the points `x` (n, d) with the labels `y` (n,). A segment's two ends must be nearest to
    different classes, so that it does cross (Lemma 8).
    """
    distances = [distance_to(members, norm) for members in _split(x, y)]

    def nearest_class(points: NDArray) -> NDArray:
        return np.argmin([distance(points) for distance in distances], axis=0)

    near, far = np.broadcast_arrays(as_points(starts, "starts").astype(float), as_points(ends, "ends"))
    own = nearest_class(near)
    if (same := np.flatnonzero(own == nearest_class(far))).size:
        raise ValueError(f"both ends of segment {same[0]} are nearest to the same class")
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        before = (nearest_class(middle) == own)[:, None]
        near, far = np.where(before, middle, near), np.where(before, far, middle)
    return (near + far) / 2


def _some_points(values: ArrayLike, name: str, *, planar: bool = False) -> NDArray:
    points = as_points(values, name)
    if not points.size:
        raise ValueError(f"{name} is empty")
    if planar and points.shape[1] != 2:
        raise ValueError(f"{name} must have shape (n, 2) to be traced, not {points.shape}")
    return points


def _split(x: ArrayLike, y: ArrayLike) -> list[NDArray]:
    points = _some_points(x, "x")
    labels = as_labels(y, "y", len(points))
    classes = [points[labels == label] for label in np.unique(labels)]
    if len(classes) < 2:
        raise ValueError("y must hold at least two classes")
    return classes


def _grid(window: Window, resolution: int) -> NDArray:
    check_whole("resolution", resolution, 2)
    left, right, bottom, top = window
    if not (left < right and bottom < top):
        raise ValueError(f"window must be (left, right, bottom, top) and have an area, not {window}")
    axes = np.linspace(left, right, resolution), np.linspace(bottom, top, resolution)
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def _zero_lines(grid: NDArray, values: NDArray, resolution: int) -> list[NDArray]:
    square = (column.reshape(resolution, resolution) for column in (*grid.T, values))
    return [np.asarray(line) for line in contour_generator(*square).lines(0)]
