"""Intrinsic dimension, by two estimators on neighbours' distances. They agree with scikit-dimension's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.geometry.separation import first_copies
from codim.neighbors.search import NeighborSearch
from codim.points import as_points

FEWEST_POINTS = 20
_NEIGHBORS, _PARTS = 20, 5
_ROUNDING, _MOST_OF_RANGE = 4 * 2.0**-23, 1e-5  # of a column's largest value, and of its range
_DIRECTIONS, _BLOCK_VALUES = 4, 2**16
_FARTHEST_COPY, _CLOSEST_RESOLVED = 0.1, 1e-5  # as shares of the distance to a row's last neighbour


class Estimate(NamedTuple):
    """One estimate of the intrinsic dimension. NaN means that the estimator failed.

    Attributes:
        value: The estimate from all the measured rows.
        low, high: The least and greatest of it and of the estimates from five separate parts of those rows.
    """

    value: float
    low: float
    high: float


class Dimension(NamedTuple):
    """What `intrinsic_dimension` found.

    Attributes:
        mle: The `Estimate` by Levina and Bickel's maximum likelihood, which uses many neighbours of each row.
        two_nn: The `Estimate` by Facco et al.'s TwoNN. It uses only two neighbours, so noise raises it more.
        points: The number of rows whose neighbours were measured.
    """

    mle: Estimate
    two_nn: Estimate
    points: int


def intrinsic_dimension(x: Any, *, neighbors: int = _NEIGHBORS, sample: int = 2000, seed: int = 0) -> Dimension:
    """Estimate in how many directions the data varies locally, from the L2 distances between neighbouring rows.

    Rows that are repeated, even after rounding or with slight noise, count once, since a distance near 0 breaks both
    estimators. Fewer than 20 distinct rows give NaN.

    Args:
        x: The points (n, ...).
        neighbors: The number of neighbours of each row. Keep it below the size of the data's clusters.
        sample, seed: How many rows to measure, and the seed that chooses them. Their neighbours come from all rows.
    """
    points = as_points(x, "x")
    distinct = _without_near_copies(points, np.flatnonzero(first_copies(points) == np.arange(len(points))))
    unknown = Estimate(np.nan, np.nan, np.nan)
    if len(distinct) < FEWEST_POINTS:
        return Dimension(unknown, unknown, len(distinct))
    search = NeighborSearch(points if len(distinct) == len(points) else points[distinct])
    queries = points[np.random.default_rng(seed).permutation(distinct)[:sample]]
    distances = search.neighbors(queries, 1 + min(neighbors, len(distinct) // 2))[0][:, 1:]
    if share := _copy_share(distances):
        distances = _distances_without_copies(search, queries, share * distances[:, -1], distances.shape[1])
        if len(distances) < _PARTS:
            return Dimension(unknown, unknown, len(distances))

    estimates = []
    for estimator in (_mle, _two_nn):
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.array([estimator(part) for part in (distances, *np.array_split(distances, _PARTS))])
        values = np.minimum(values, search.varies.sum())
        estimates.append(Estimate(float(values[0]), float(values.min()), float(values.max())))
    return Dimension(estimates[0], estimates[1], len(distances))


def _without_near_copies(points: NDArray, rows: NDArray) -> NDArray:
    """Drop the `rows` that equal another in every column, up to the last bits of a float32.

    Such rows lie side by side along any direction. A third may come between them, but hardly along each of several.
    """
    if len(rows) < 2:
        return rows
    low, high = points.min(0).astype(float), points.max(0).astype(float)
    largest = np.maximum(-low, high)
    slack = np.minimum(_ROUNDING * largest, _MOST_OF_RANGE * (high - low))
    slack = np.maximum(slack, np.finfo(points.dtype).eps * largest)
    directions = np.random.default_rng(0).normal(size=(len(slack), _DIRECTIONS)) / np.where(slack, slack, 1)[:, None]
    size = 1 + _BLOCK_VALUES // max(1, len(slack))
    heights = np.concatenate([points[first : first + size] @ directions for first in range(0, len(points), size)])
    for height, reach in zip(heights.T, 2 * slack @ np.abs(directions), strict=True):
        close = np.diff(np.sort(height[rows])) <= reach
        if not close.any():
            break
        order = rows[np.argsort(height[rows])]
        one, other = order[:-1][close], order[1:][close]
        blocks = (slice(first, first + size) for first in range(0, len(one), size))
        same = np.concatenate([(np.abs(points[one[b]] - points[other[b]]) <= slack).all(1) for b in blocks])
        rows = np.setdiff1d(rows, np.maximum(one, other)[same], assume_unique=True)
    return rows


def _copy_share(distances: NDArray) -> float:
    """The share of the last of `distances` (n, k) within which a row is a copy: 0 if chance explains the closest rows.

    In m dimensions, the first neighbour lies within a share s for about (k − 1)·sᵐ of the rows. Copies are what exceeds
    that fivefold, or by more if they are few. m comes from the outer neighbours, which copies hardly move.
    """
    rows, count = distances.shape
    if count < 2:
        return 0.0
    growth = np.median(np.log(distances[:, -1] / distances[:, count // 2 - 1]))
    dimension = max(1.0, np.log(count / (count // 2)) / max(growth, 1e-3))
    shares, found = np.sort(distances[:, 0] / distances[:, -1]), np.arange(1, rows + 1)
    by_chance = rows * (count - 1) * shares**dimension
    is_copy = (by_chance < found * np.minimum(0.2, found / 1000)) & (shares < _FARTHEST_COPY)
    if not is_copy.any():
        return 0.0
    last = shares[is_copy][(found - 3 * by_chance)[is_copy].argmax()]  # farther out, copies give way to chance
    return float(np.clip(last * 2 ** (1 / dimension), _CLOSEST_RESOLVED, _FARTHEST_COPY))


def _distances_without_copies(search: NeighborSearch, queries: NDArray, radii: NDArray, count: int) -> NDArray:
    """Distances (at most n, count) to those neighbours that lie beyond a query's radius from it and each nearer one."""
    distances, rows, asked = np.empty((len(queries), count)), np.arange(len(queries)), count + 1
    while len(rows) and asked < min(search.count, (count + 1) ** 2):
        asked, lacking = min(2 * asked, search.count), []
        for row, lengths, nearest in zip(rows, *search.neighbors(queries[rows], asked), strict=True):
            patch = np.subtract(search.points[nearest], search.points[nearest[0]], dtype=float)
            squares = lengths**2 + lengths[:, None] ** 2 - 2 * (patch @ patch.T)
            kept = lengths[~np.tril(squares < radii[row] ** 2, -1).any(1)][1 : count + 1]
            distances[row] = kept if len(kept) == count else np.nan
            if len(kept) < count:
                lacking.append(row)
        rows = np.array(lacking, int)
    return np.delete(distances, rows, 0)


def _mle(distances: NDArray) -> float:
    """The harmonic mean of the points' estimates, from rising `distances` (n, k)."""
    return float((distances.shape[1] - 1) / np.log(distances[:, -1:] / distances).sum(1).mean())


def _two_nn(distances: NDArray) -> float:
    """Fit the dimension as the Pareto exponent of the ratios of the first two distances, less their top tenth."""
    if np.mean(distances[:, 1] <= distances[:, 0] * (1 + 1e-4)) > 0.5:  # as on a grid
        return np.nan
    logs = np.log(np.sort(distances[:, 1] / distances[:, 0])[: int(0.9 * len(distances))])
    return float(logs @ -np.log(1 - np.arange(1, len(logs) + 1) / len(distances)) / (logs @ logs))
