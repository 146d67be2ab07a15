"""How far apart the classes of a labelled sample are, and how densely it covers them. All exact."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.geometry.norms import NormLike, as_norm
from codim.neighbors.search import NeighborSearch, suits_tree
from codim.points import as_labels, as_points, select_columns, varying_columns

_QUERY_ROWS = 16_384  # bounds the copies that a search makes
_HASHED_VALUES, _MIXER = 2**15, np.uint64(0x9E3779B97F4A7C15)


class Separation(NamedTuple):
    """What `class_separation` found, with one entry for each pair of classes, the closest pair first.

    Attributes:
        classes: (pairs, 2) The two labels.
        rows: (pairs, 2) The indices of those classes' two closest points.
        reach: (pairs,) Half the distance between those points.
    """

    classes: NDArray
    rows: NDArray
    reach: NDArray


def class_separation(x: Any, y: Any, norm: NormLike = 2) -> Separation:
    """Find the two closest points of each pair of classes, for points `x` (n, ...) with labels `y` (n,).

    The distances are exact for these points, in `norm` 2 or "inf". More points could only shorten them.
    """
    points = as_points(x, "x")
    labels, numbers = np.unique(as_labels(y, "y", len(points)), return_inverse=True)
    if len(labels) < 2:
        raise ValueError("y must hold at least two classes")
    (points,) = without_constants(points)
    by_class = np.argsort(numbers, kind="stable")
    pairs, gaps = [], []
    for number in range(1, len(labels)):
        members, earlier = np.flatnonzero(numbers == number), by_class[numbers[by_class] < number]
        distances, nearest = searcher(points[members], norm)(points, earlier, numbers[earlier])
        starts = np.searchsorted(numbers[earlier], np.arange(number))
        least = np.flatnonzero(distances == np.minimum.reduceat(distances, starts)[numbers[earlier]])
        closest = least[np.searchsorted(least, starts)]
        pairs.append(np.column_stack([earlier[closest], members[nearest[closest]]]))
        gaps.append(distances[closest])
    rows, reach = np.concatenate(pairs), np.concatenate(gaps) / 2
    order = np.argsort(reach, kind="stable")
    return Separation(labels[numbers[rows[order]]], rows[order], reach[order])


def class_distances(x_train: Any, y_train: Any, x: Any, y: Any, norm: NormLike = 2, *, own: bool) -> NDArray:
    """The distance (n,) from each point of `x` (n, ...) to the nearest training point of its own class, or of another.

    `own` chooses between the two, and `y` (n,) holds the points' labels. If there is no such training point, the
    distance is infinite. On held-out points, the largest distance with `own=True` is a lower bound on the training
    set's cover radius.
    """
    samples = as_points(x_train, "x_train")
    points = as_points(x, "x", samples.shape[1])
    sample_labels, labels = as_labels(y_train, "y_train", len(samples)), as_labels(y, "y", len(points))
    least = np.full(len(points), np.inf)
    if len(samples):
        samples, points = without_constants(samples, points)
    for label in np.unique(sample_labels):
        if len(rows := np.flatnonzero((labels == label) == own)):
            distances, _ = searcher(samples[sample_labels == label], norm)(points, rows, rows)
            least[rows] = np.minimum(least[rows], distances)
    return least


def first_copies(x: Any) -> NDArray:
    """The index (n,) of the first row of `x` (n, ...) that has the same values as each row."""
    points = as_points(x, "x")
    firsts, keys = np.arange(len(points)), _hashes(points)
    if np.diff(np.sort(keys)).all():
        return firsts
    order = np.argsort(keys)
    starts = np.flatnonzero(np.r_[True, np.diff(keys[order]) != 0])
    firsts[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(order)))
    later = np.flatnonzero(firsts != np.arange(len(points)))
    unequal = points.take(later, 0) != points.take(firsts[later], 0)
    if unequal.any():  # their hashes were equal by chance
        others = later[unequal.any(1)]
        _, first, copies = np.unique(points[others] + 0.0, axis=0, return_index=True, return_inverse=True)
        firsts[others] = others[first][copies.ravel()]
    return firsts


def _hashes(points: NDArray) -> NDArray[np.uint64]:
    """A number (n,) for each row, which equal rows share."""
    keys, size = np.empty(len(points), np.uint64), 1 + _HASHED_VALUES // max(1, points.shape[1])
    weights = np.arange(1, 1 + points.shape[1] * points.itemsize // 4, dtype=np.uint64) * _MIXER
    weights = (weights ^ (weights >> np.uint64(32))) * _MIXER
    weights ^= weights >> np.uint64(29)
    for first in range(0, len(points), size):
        words = np.add(points[first : first + size], 0.0, order="C").view(np.uint32)  # Adding 0 turns −0 into 0.
        keys[first : first + size] = words.astype(np.uint64) @ weights
    return keys


def conflicting_duplicates(x: Any, y: Any) -> list[NDArray]:
    """Find the points of `x` (n, ...) that occur under more than one label in `y` (n,).

    Returns:
        A list with an array for each such point, which holds the indices of all its copies.
    """
    firsts = first_copies(x)
    labels = as_labels(y, "y", len(firsts))
    conflicts = np.zeros(len(firsts), bool)
    conflicts[firsts[labels != labels[firsts]]] = True
    rows = np.flatnonzero(conflicts[firsts])
    rows = rows[np.argsort(firsts[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(firsts[rows] == rows)[1:]) if len(rows) else []


def without_constants(*parts: NDArray) -> list[NDArray]:
    """The `parts` (n, d) less the columns that add nothing to any distance among them. One column always stays."""
    varies = varying_columns(*parts)
    if not varies.any():
        varies[:1] = True
    return [select_columns(part, varies) for part in parts]


def searcher(targets: NDArray, norm: NormLike) -> Callable[[NDArray, NDArray, NDArray], tuple[NDArray, NDArray]]:
    """A function of (points, rows, rising groups), which finds at least each group's row nearest to `targets`."""
    from codim.neighbors.kernels import closest_by_group  # Numba is slow to import
    from codim.neighbors.tree import Tree

    norm = as_norm(norm)
    tree = Tree(targets) if suits_tree(*targets.shape) else None
    index = NeighborSearch(targets) if norm == 2 and tree is None else None

    def search_block(queries: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
        if tree is not None:
            gaps, nearest = tree.search(queries, 1, norm, groups)
            return np.sqrt(gaps[:, 0]) if norm == 2 else gaps[:, 0], nearest[:, 0]
        if index is not None:
            distances, nearest = index.neighbors(queries)
            return distances[:, 0], nearest[:, 0]
        return closest_by_group(queries, groups, targets)

    def search(points: NDArray, rows: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
        blocks = (slice(first, first + _QUERY_ROWS) for first in range(0, len(rows), _QUERY_ROWS))
        distances, nearest = zip(*(search_block(points[rows[b]], groups[b]) for b in blocks), strict=True)
        return np.concatenate(distances), np.concatenate(nearest)

    return search
