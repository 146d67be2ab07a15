"""95% intervals for the mean of several networks that are scored on the same test points.

That mean has two independent errors: which networks were trained, and which points were drawn. More networks shrink
only the first, so the points count once however many networks see them.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from codim.analysis.intervals import Interval, mean_interval, share_interval


def over_points(shares: ArrayLike, n_points: int) -> Interval:
    """Clopper and Pearson's interval for the mean of `shares`, as if it were one network's. Counts round outward."""
    mean = float(np.mean(np.asarray(shares, float)))
    count = round(mean * n_points, 3)
    fewer, more = share_interval(math.floor(count), n_points), share_interval(math.ceil(count), n_points)
    return Interval(mean, fewer.low, more.high)


def widened(interval: Interval, values: ArrayLike, limits: tuple[float, float]) -> Interval:
    """An `interval` over points, with Student's over each network's `values` added to its arms in quadrature."""
    if np.size(values) < 2:
        return interval
    between, (value, low, high) = mean_interval(values), interval
    arm = between.high - between.value
    low, high = value - math.hypot(value - low, arm), value + math.hypot(high - value, arm)
    return Interval(value, max(low, limits[0]), min(high, limits[1]))


def over_networks_and_points(shares: ArrayLike, n_points: int) -> Interval:
    """For the mean of each network's share of the same `n_points`. With one network it is Clopper and Pearson's."""
    return widened(over_points(shares, n_points), shares, (0, 1))
