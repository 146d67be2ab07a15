"""Angles to a normal space that is estimated from samples (section 8.2, without the true manifold)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.geometry.hypotheses import check_whole
from codim.geometry.neighbors import NeighborSearch
from codim.geometry.points import as_array, as_labels, as_points


def normal_angles(x_train: Any, y_train: Any, x: Any, y: Any, vectors: Any, dimension: int) -> NDArray:
    """The angles in degrees between `vectors` and the normal spaces at `x` (n, ...) with labels `y` (n,).

    `vectors` is shaped like `x`, or is a stack (m, n, ...), and the result is (n,) or (m, n). A point's
    tangent space is spanned by the `dimension` main directions of its nearest training points of its class.
    A zero vector has no angle, and nor has a point whose class is too small: NaN.
    """
    check_whole("dimension", dimension)
    samples, vectors = as_points(x_train, "x_train"), as_array(vectors)
    points = as_points(x, "x", samples.shape[1])
    sample_labels, labels = as_labels(y_train, "y_train", len(samples)), as_labels(y, "y", len(points))
    stack = vectors.reshape(-1, *points.shape).astype(float)
    along = np.full(stack.shape[:2], np.nan)
    for label in np.unique(labels):
        members, rows = samples[sample_labels == label], np.flatnonzero(labels == label)
        if len(members) <= dimension:
            continue
        count = min(len(members), max(20, 3 * dimension))
        for row, nearest in zip(rows, NeighborSearch(members).nearest(points[rows], count), strict=True):
            along[:, row] = np.linalg.norm(stack[:, row] @ _main_directions(members[nearest], dimension), axis=1)
    with np.errstate(invalid="ignore"):
        angles = np.degrees(np.arcsin(np.minimum(along / np.linalg.norm(stack, axis=2), 1)))
    return angles if vectors.ndim > as_array(x).ndim else angles[0]


def _main_directions(patch: NDArray, count: int) -> NDArray:
    """At most `count` orthonormal columns (d, count), through the patch's small Gram matrix."""
    centred = patch - patch.mean(0, dtype=float)
    variances, mixtures = np.linalg.eigh(centred @ centred.T)
    kept = np.flatnonzero(variances > 1e-10 * variances[-1])[-count:]
    return centred.T @ mixtures[:, kept] / np.sqrt(variances[kept])
