"""Tables of the volume and covering bounds. Values are base-10 logarithms, and shares are not capped."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from codim.geometry.hypotheses import check_whole
from codim.geometry.volumes import (
    log_grid_covered_share,
    log_grid_size,
    log_sphere_cover_size,
    log_sphere_covered_share,
    log_tube_cover_size,
)


def flat_bounds(*, dimensions: Sequence[int] = (2, 5, 10), max_codim: int = 10_000, side: float = 20.0) -> pd.DataFrame:
    """Equation 7, a k-cube's 1-cover and Theorem 6, by dimension and codimension."""
    check_whole("max_codim", max_codim)
    codims = np.unique(np.geomspace(1, max_codim, 120).round().astype(int)).tolist()
    rows = [
        (quantity, dimension, codim, log_value / math.log(10))
        for dimension, codim in product(dimensions, codims)
        for quantity, log_value in (
            ("covered_share", log_grid_covered_share(dimension, codim)),
            ("samples_for_flat", log_grid_size(dimension, side, 1.0)),
            ("samples_for_tube", log_tube_cover_size(dimension, codim, side)),
        )
    ]
    return pd.DataFrame(rows, columns=["quantity", "dimension", "codim", "log10_value"]).assign(side=side)


def sphere_bounds(
    *,
    epsilons: Sequence[float] = (0.1, 0.25, 0.5, 1.0),
    sample_counts: Sequence[float] = (1e3, 1e6, 1e9, 1e12),
    max_dimension: int = 50,
) -> pd.DataFrame:
    """Equation 13 on the unit sphere in R^d, three ways.

    They are the covered share for each ε with the most samples, the share for each count at the largest ε,
    and the samples that each ε needs.
    """
    check_whole("max_dimension", max_dimension, 2)
    shares = [("share_by_epsilon", eps, max(sample_counts)) for eps in epsilons]
    shares += [("share_by_samples", max(epsilons), count) for count in sample_counts]
    rows = []
    for d in range(2, max_dimension + 1):
        rows += [(name, eps, count, d, log_sphere_covered_share(d, eps, count)) for name, eps, count in shares]
        rows += [("samples_for_tube", eps, math.nan, d, log_sphere_cover_size(d, eps)) for eps in epsilons]
    table = pd.DataFrame(rows, columns=["quantity", "epsilon", "samples", "ambient_dimension", "log10_value"])
    return table.assign(log10_value=table["log10_value"] / math.log(10))
