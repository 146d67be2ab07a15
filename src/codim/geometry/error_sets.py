"""Error sets on a sphere, for Adversarial Spheres: caps, quadrics, and thresholds on a few coordinates."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.integrate import quad
from scipy.optimize import brentq, minimize_scalar
from scipy.special import betainc, betaincc, betaincinv, betaln, log_ndtr, ndtri

from codim.geometry.norms import check_radii, check_whole


def cap_distance(dimension: int, share: float) -> float:
    """The mean L2 distance from a point of the unit sphere in R^dimension to a cap with that share of it."""
    _check_share(dimension, share)
    half = (dimension - 1) / 2
    rim = 2 * math.asin(math.sqrt(betaincinv(half, half, share)))  # its angle from the pole
    log_total = betaln(half, 0.5)

    def weighted_chord(angle: float) -> float:
        density = math.exp((dimension - 2) * math.log(math.sin(angle)) - log_total)
        return 2 * math.sin((angle - rim) / 2) * density

    # Quadrature would miss the thin band about the equator that holds nearly all of the sphere.
    band = min(math.pi / 2, 12 / math.sqrt(dimension))
    first, last = max(rim, math.pi / 2 - band), math.pi / 2 + band
    return float(quad(weighted_chord, first, last)[0]) if first < last else 0.0


def cap_distance_normal(dimension: int, share: float) -> float:
    """The paper's approximation Φ⁻¹(1 − share)/√n, or 0 if that is negative."""
    _check_share(dimension, share)
    return max(0.0, float(-ndtri(share))) / math.sqrt(dimension)


def _check_share(dimension: int, share: float) -> None:
    check_whole("dimension", dimension, 2)
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, not {share}")


# The error set of a quadratic network: the points z of a sphere with Σ cᵢzᵢ² > 0.
#
# Shares of the sphere come as natural logarithms, since they can be far below floating point's range.


_CONTOUR_STEP, _CONTOUR_END = 0.02, 40.0
_BISECTIONS = 60


def error_coefficients(alphas: ArrayLike, radius: float, *, inner: bool) -> NDArray:
    """The c (d,) of one sphere, for a classifier that says "outer" where Σ αᵢxᵢ² > 1."""
    excess = np.asarray(alphas, float) - radius**-2
    return excess if inner else -excess


def log_share_normal(coefficients: ArrayLike) -> float:
    """The paper's estimate, which takes Σ cᵢgᵢ² for normal: Φ(Σc / √(2Σc²))."""
    c = _as_coefficients(coefficients)
    return float(log_ndtr(c.sum() / math.sqrt(2 * c @ c))) if c.any() else -math.inf


def log_share(coefficients: ArrayLike) -> float:
    """The exact share, to about 8 digits however small it is.

    It is P(Σ cᵢgᵢ² > 0) for standard normal g, which is the integral of M(s)/(2πi·s) up any vertical line
    in the right half of the strip where the moment generating function M exists. On the line through
    the saddle point, the integrand is a single bump, so nothing cancels.
    """
    c = _as_coefficients(coefficients)
    if c.max() <= 0:
        return -math.inf
    if c.min() >= 0:
        return 0.0
    if c.sum() > 0:  # the saddle point suits the smaller side
        return math.log1p(-math.exp(log_share(-c)))
    c = c / (2 * c.max())  # M(s) = Π(1 − 2cᵢs)^(−1/2) now has its first singularity at s = 1
    saddle = brentq(lambda s: np.sum(c / (1 - 2 * c * s)) - 1 / s, 1e-12, 1 - 1e-12)
    tilted = c / (1 - 2 * c * saddle)
    width = (2 * tilted @ tilted + saddle**-2) ** -0.5
    # With few terms the integrand fades only as a power of the height, so the steps grow.
    u = np.arange(_CONTOUR_STEP / 2, _CONTOUR_END, _CONTOUR_STEP)
    heights = width * np.sinh(u)
    slopes = 2 * np.outer(heights, tilted)
    moments = np.exp(-np.log1p(slopes**2).sum(1) / 4 + 0.5j * np.arctan(slopes).sum(1))
    integral = np.sum((moments / (saddle + 1j * heights)).real * width * np.cosh(u)) * _CONTOUR_STEP
    return float(-np.log1p(-2 * c * saddle).sum() / 2 + math.log(integral / math.pi))


def nearest_errors(coefficients: ArrayLike, x: ArrayLike) -> NDArray:
    """The point of the set's closure that is nearest to each row of `x` (n, d), on that row's own sphere.

    The set is part of a cone, and the nearest point of that cone is xᵢ/(1 − t·cᵢ) for the one t in
    [0, 1/max c) that puts it on the surface. All is NaN where the set is empty.
    """
    c, x = _as_coefficients(coefficients), np.array(x, float)
    if c.max() <= 0:
        return np.full_like(x, np.nan)
    c, top, radii = c / c.max(), c.argmax(), np.linalg.norm(x, axis=1, keepdims=True)
    x /= radii
    x[:, top] = np.copysign(np.maximum(np.abs(x[:, top]), 1e-12), x[:, top])  # at 0, either side will do

    def stretch(log_slack: NDArray) -> NDArray:
        return x / (1 - c + np.exp(log_slack)[:, None] * c)  # the slack is 1 − t

    inside, outside = np.full(len(x), -60.0), np.zeros(len(x))
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        entered = stretch(middle) ** 2 @ c >= 0
        inside, outside = np.where(entered, middle, inside), np.where(entered, outside, middle)
    nearest = stretch(inside)
    return nearest * radii / np.linalg.norm(nearest, axis=1, keepdims=True)


def _as_coefficients(coefficients: ArrayLike) -> NDArray:
    c = np.asarray(coefficients, float)
    if c.ndim != 1 or not len(c) or not np.isfinite(c).all():
        raise ValueError(f"coefficients must be one or more finite numbers in a row, not {c!r}")
    return c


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
