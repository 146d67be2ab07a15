"""Intrinsic dimension, by two of scikit-dimension's estimators on our own neighbour search."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.geometry.neighbors import NeighborSearch
from codim.geometry.points import as_points
from codim.geometry.separation import first_copies

FEWEST_POINTS = 20
_NEIGHBORS, _PARTS = 20, 5


class Estimate(NamedTuple):
    """`low` and `high` are the extremes over five disjoint parts of the sample. NaN: the estimator failed."""

    value: float
    low: float
    high: float


class Dimension(NamedTuple):
    mle: Estimate  # Levina and Bickel's, from many neighbours
    two_nn: Estimate  # Facco et al.'s, from 2: a smaller scale, so noise raises it more
    points: int  # whose neighbours were measured


def intrinsic_dimension(x: Any, *, neighbors: int = _NEIGHBORS, sample: int = 2000, seed: int = 0) -> Dimension:
    """Estimates for `x` (n, ...), from the L2 distances of `sample` rows to their neighbours among all.

    `neighbors` should stay within a cluster. Repeated rows count once, since a distance of 0 breaks both estimators.
    """
    from skdim.id import MLE, TwoNN  # takes over a second to import

    points = as_points(x, "x")
    distinct = np.unique(first_copies(points))
    if len(distinct) < FEWEST_POINTS:
        unknown = Estimate(np.nan, np.nan, np.nan)
        return Dimension(unknown, unknown, len(distinct))
    search = NeighborSearch(points if len(distinct) == len(points) else points[distinct])
    queries = points[np.random.default_rng(seed).permutation(distinct)[:sample]]
    distances = search.neighbors(queries, 1 + min(neighbors, len(distinct) // 2))[0][:, 1:]

    def mle(part: NDArray) -> float:
        # With distances given, the other arguments only have to pass its checks.
        fitted = MLE(K=1).fit(part, precomputed_knn_arrays=(part, None), n_neighbors=1)
        return float(fitted.dimension_)

    def two_nn(part: NDArray) -> float:
        on_a_grid = np.mean(part[:, 1] <= part[:, 0] * (1 + 1e-4)) > 0.5
        return np.nan if on_a_grid else float(TwoNN(dist=True).fit(part[:, :2]).dimension_)

    estimates = []
    for estimator in (mle, two_nn):
        with np.errstate(divide="ignore"):
            values = np.array([estimator(part) for part in (distances, *np.array_split(distances, _PARTS))])
        values = np.minimum(values, search.varies.sum())
        estimates.append(Estimate(float(values[0]), float(values.min()), float(values.max())))
    return Dimension(estimates[0], estimates[1], len(queries))
