"""The numbers of Adversarial Spheres that need no network."""

import numpy as np
import pandas as pd

from codim.geometry.error_sets import (
    cap_distance,
    cap_distance_normal,
    ignorable_share,
    least_error,
    least_error_normal,
)
from codim.geometry.manifolds import Spheres

_DIMENSIONS = (100, 150, 200, 300, 500, 700, 1000, 1400, 2000, 3000, 5000, 10_000)
_ERROR_RATES = (1e-3, 1e-8, 1e-14, 1e-20)
_BLOCK_ROWS = 500


def closest_pair(dimension: int, points: int, seed: int = 0) -> pd.DataFrame:
    """One row: the least distance among that many random points of the unit sphere."""
    x = Spheres(dimension - 1).sample(points, seed)[0][:points]
    blocks = (x[first : first + _BLOCK_ROWS] @ x[first:].T for first in range(0, points, _BLOCK_ROWS))
    # Distances fall as cosines rise. The shift by 1 keeps the blanked triangle from winning.
    cosine = max(float(np.triu(cosines + 1, 1).max()) for cosines in blocks) - 1
    row = {"kind": "closest_pair", "dimension": dimension, "n_points": points}
    return pd.DataFrame([row | {"distance": np.sqrt(max(0.0, 2 - 2 * cosine))}])


def ignorable_input(outer_radius: float) -> pd.DataFrame:
    """A row per dimension and error rate, with the share of the coordinates that can be ignored."""
    return pd.DataFrame(
        {
            "kind": "ignorable",
            "dimension": dimension,
            "error_rate": error,
            "ignored_share": ignorable_share(dimension, error, outer_radius, least_error),
            "ignored_share_normal": ignorable_share(dimension, error, outer_radius, least_error_normal),
        }
        for error in _ERROR_RATES
        for dimension in _DIMENSIONS
    )


def cap_bound(dimension: int) -> pd.DataFrame:
    """The bound on the unit sphere, from an error rate of 1e-300 to nearly 1."""
    rates = [*10.0 ** -np.geomspace(300, 0.5, 80), *np.arange(4, 10) / 10, 0.99]
    return pd.DataFrame(
        {
            "kind": "bound",
            "dimension": dimension,
            "error_rate": rate,
            "cap_distance": cap_distance(dimension, rate),
            "cap_distance_normal": cap_distance_normal(dimension, rate),
        }
        for rate in rates
    )
