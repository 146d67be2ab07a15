"""Angles to a normal space that is estimated from samples (section 8.2, without the true manifold)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.geometry.hypotheses import check_whole
from codim.geometry.points import as_array, as_labels, as_points
from codim.neighbors.search import NeighborSearch

_PATCH_VALUES = 2**17  # in one batch, so that it stays in the cache


def normal_angles(x_train: Any, y_train: Any, x: Any, y: Any, vectors: Any, dimension: int) -> NDArray:
    """Estimate how directly each of the `vectors` leaves the data's manifold, as an angle from 0 to 90 degrees.

    At 0 a vector is normal to the manifold, and at 90 it runs along it. Near each point, the manifold is taken to be
    spanned by the main directions of the nearest training points of that point's class.

    Args:
        x_train, y_train: The training points (N, ...) and their labels (N,).
        x, y: The points (n, ...) that the vectors start from, and their labels (n,).
        vectors: One for each point, such as `x_adv - x`; or a stack (m, n, ...) of such arrays.
        dimension: The manifold's dimension, for example from `intrinsic_dimension`.

    Returns:
        The angles (n,) or (m, n). A zero vector gives NaN, as does a class of at most `dimension` training points.
    """
    check_whole("dimension", dimension)
    samples, vectors = as_points(x_train, "x_train"), as_array(vectors)
    points = as_points(x, "x", samples.shape[1])
    sample_labels, labels = as_labels(y_train, "y_train", len(samples)), as_labels(y, "y", len(points))
    stack = vectors.reshape(-1, *points.shape)
    along = np.full(stack.shape[:2], np.nan)
    for label in np.unique(labels):
        members, rows = samples[sample_labels == label], np.flatnonzero(labels == label)
        if len(members) <= dimension:
            continue
        search = NeighborSearch(members)  # its constant columns have no part in a tangent
        nearest = search.nearest(points[rows], min(len(members), max(20, 3 * dimension)))
        size = 1 + _PATCH_VALUES // (nearest.shape[1] * max(nearest.shape[1], search.points.shape[1]))
        for first in range(0, len(rows), size):
            block = slice(first, first + size)
            moves = stack[:, rows[block]].compress(search.varies, axis=2).transpose(1, 2, 0)
            along[:, rows[block]] = _tangent_lengths(search.points[nearest[block]], moves, dimension).T
    with np.errstate(invalid="ignore"):
        lengths = np.sqrt(np.einsum("mnd,mnd->mn", stack, stack, dtype=float))
        angles = np.degrees(np.arcsin(np.minimum(along / lengths, 1)))
    return angles if vectors.ndim > as_array(x).ndim else angles[0]


def _tangent_lengths(patches: NDArray, moves: NDArray, count: int) -> NDArray:
    """The lengths (n, m) of `moves` (n, d, m) along at most `count` main directions of `patches` (n, k, d)."""
    centred = patches - patches.mean(1, dtype=float, keepdims=True)
    wide = centred.shape[2] > centred.shape[1]  # the smaller of the two Gram matrices will do
    variances, axes = np.linalg.eigh(centred @ centred.mT if wide else centred.mT @ centred)
    variances, axes = variances[:, -count:, None], axes[:, :, -count:].mT
    kept = variances > 1e-10 * variances[:, -1:]
    parts = axes @ (centred @ moves) / np.sqrt(np.where(kept, variances, 1)) if wide else axes @ moves
    return np.linalg.norm(parts * kept, axis=1)
