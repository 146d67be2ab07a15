"""The bound of Adversarial Spheres: of all sets with one share of a sphere, a cap is the farthest away."""

import math

from scipy.integrate import quad
from scipy.special import betaincinv, betaln, ndtri

from codim.geometry.hypotheses import check_whole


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
