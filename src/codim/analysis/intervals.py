"""95% confidence intervals, over test points and over retrainings."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """Student's interval for a mean. It takes two values to have one: otherwise its ends are NaN."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return Interval(float(sample[0]) if len(sample) else np.nan, np.nan, np.nan)
    mean = float(sample.mean())
    half = float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / np.sqrt(len(sample)))
    return Interval(mean, mean - half, mean + half)


def share_interval(count: int, total: int) -> Interval:
    """Clopper and Pearson's exact interval for `count` out of `total`."""
    low = betaincinv(count, total - count + 1, 0.025) if count > 0 else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return Interval(count / total, float(low), float(high))


def paired_interval(first: ArrayLike, second: ArrayLike) -> Interval:
    """Bonett and Price's (2012) interval for the difference of two shares, from each point's two outcomes (n,)."""
    change = np.asarray(first, int) - np.asarray(second, int)
    total = len(change) + 2
    gained, lost = (np.sum(change > 0) + 1) / total, (np.sum(change < 0) + 1) / total
    half = ndtri(0.975) * np.sqrt((gained + lost - (gained - lost) ** 2) / total)
    return Interval(float(change.mean()), *np.clip([gained - lost - half, gained - lost + half], -1, 1).tolist())


# 95% intervals for the mean of several networks that are scored on the same test points.
#
# That mean has two independent errors: which networks were trained, and which points were drawn. More networks shrink
# only the first, so the points count once however many networks see them.


def accuracy_interval(accuracies: ArrayLike, n_points: float) -> Interval:
    """The interval of the mean of `accuracies` on `n_points` test points: (networks,), or (networks, budgets).

    It is Korn and Graubard's (1998): Clopper and Pearson's, for as many points as would be as uncertain as the points
    and the networks are together. With one model and one budget, it is Clopper and Pearson's itself.
    """
    curves = np.asarray(accuracies, float).reshape(np.shape(accuracies)[0], -1)
    curve, mean = curves.mean(0), float(curves.mean())
    # The variance of a point's mean over the budgets is greatest if the same points fail first at every budget.
    variance = max(float(np.minimum.outer(curve, curve).mean()) - mean**2, 0)
    if len(curves) > 1 and 0 < mean < 1:
        between = ((mean_interval(curves.mean(1)).high - mean) / ndtri(0.975)) ** 2
        effective = 1 / (1 / n_points + between / (mean * (1 - mean)))
        variance, n_points = (variance / n_points + between) * effective, effective
    return Interval(mean, _lower_end(mean, variance, n_points), 1 - _lower_end(1 - mean, variance, n_points))


def _lower_end(mean: float, variance: float, count: float) -> float:
    """Gaffke's (2005) bound for the mean of `count` scores in [0, 1], from the beta distribution with its two moments.

    It adds one point that scores 0, since the sample may have missed such points. So it is always below `mean`.
    """
    if mean == 0:
        return 0.0
    centre = mean * count / (count + 1)
    spread = (variance + mean**2) * count / (count + 1) - centre**2
    size = centre * (1 - centre) * (count + 2) / spread - 1
    return float(betaincinv(centre * size, (1 - centre) * size, 0.025))


def widen(interval: Interval, values: ArrayLike) -> Interval:
    """Widen an `interval` over points by Student's over each network's `values`, adding their arms in quadrature."""
    if np.size(values) < 2:
        return interval
    between, (value, low, high) = mean_interval(values), interval
    arm = between.high - between.value
    return Interval(value, value - math.hypot(value - low, arm), value + math.hypot(high - value, arm))


def score_interval(scores: ArrayLike) -> Interval:
    """The interval of the mean of unbounded `scores` (networks, points): Student's over each axis, in quadrature."""
    grid = np.asarray(scores, float)
    return widen(mean_interval(grid.mean(0)), grid.mean(1))
