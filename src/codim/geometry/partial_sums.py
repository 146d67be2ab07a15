"""How well the spheres are told apart by a threshold on the squared length of a few coordinates."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import betainc, betaincc

from codim.geometry.hypotheses import check_radii, check_whole
from codim.geometry.quadrics import error_coefficients, log_share_normal

# (dimension, coordinates used, outer radius) → the error rate at the best threshold
ErrorRate = Callable[[int, int, float], float]


def least_error(dimension: int, used: int, outer_radius: float) -> float:
    """The least error rate of any classifier that reads `used` coordinates, with both spheres equally likely.

    On the unit sphere their squared length is Beta(used/2, ignored/2). The best threshold is where the
    two spheres' densities cross.
    """
    _check_used(dimension, used, outer_radius)
    ignored, squared = dimension - used, outer_radius**2
    if not ignored:
        return 0.0
    ratio = squared ** (-used / (ignored - 2)) if ignored > 2 else 0.0
    threshold, shape = (1 - ratio) / (1 - ratio / squared), (used / 2, ignored / 2)
    return float(betaincc(*shape, threshold) + betainc(*shape, threshold / squared)) / 2


def least_error_normal(dimension: int, used: int, outer_radius: float) -> float:
    """The least error rate by the paper's normal estimate, at the threshold that this estimate finds best."""
    _check_used(dimension, used, outer_radius)
    read = np.arange(dimension) < used

    def log_error(threshold: float) -> float:
        inner = log_share_normal(error_coefficients(read / threshold, 1.0, inner=True))
        outer = log_share_normal(error_coefficients(read / threshold, outer_radius, inner=False))
        return float(np.logaddexp(inner, outer)) - math.log(2)

    mean = used / dimension
    return math.exp(minimize_scalar(log_error, bounds=(mean, mean * outer_radius**2)).fun)


def ignorable_share(dimension: int, error: float, outer_radius: float, error_rate: ErrorRate = least_error) -> float:
    """The largest share of the coordinates that can be ignored at that error rate; NaN if none reaches it."""
    counts = range(1, dimension + 1)
    index = bisect_left(counts, True, key=lambda used: error_rate(dimension, used, outer_radius) <= error)
    return 1 - counts[index] / dimension if index < dimension else math.nan


def _check_used(dimension: int, used: int, outer_radius: float) -> None:
    check_whole("used", used)
    check_whole("dimension", dimension, used)
    check_radii((1.0, outer_radius))
