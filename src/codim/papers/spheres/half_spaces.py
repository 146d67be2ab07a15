"""Half-spaces along a dataset's principal directions as error sets, against the spheres' bound."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.intervals import mean_interval
from codim.analysis.measurement import Measurement
from codim.geometry.caps import cap_distance
from codim.jobs.trial import Trial

_BLOCK_ROWS = 5000
_LEAST_VARIANCE = 1e-10  # of the greatest; below it, a direction is rounding noise


def principal_half_spaces(trial: Trial, *, shares: Sequence[float]) -> Measurement:
    """A row per principal direction and share: the test points' mean distance to a half-space.

    The training points choose the direction, and the threshold beyond which that share of them lies. Of
    a direction's two ends, the one that is farther from them is taken. `cap_distance` is the bound at
    the test points' own share, for a sphere of the same dimension and total variance.
    """
    train, test = (x.reshape(len(x), -1) for x in (trial.dataset.x_train, trial.x))
    variances, directions = _principal_axes(train)
    radius, rows = float(np.sqrt(variances.sum())), []
    directions = directions[variances > _LEAST_VARIANCE * variances[0]].astype(np.float32)
    for index, (fitted, tested) in enumerate(zip(directions @ train.T, directions @ test.T, strict=True)):
        ends = {sign: np.quantile(sign * fitted, 1 - np.array(shares)) for sign in (1, -1)}
        for position, share in enumerate(shares):
            gaps = {sign: np.maximum(ends[sign][position] - sign * fitted, 0).mean() for sign in ends}
            sign = 1 if gaps[1] >= gaps[-1] else -1
            shortfall = ends[sign][position] - sign * tested
            distance, rate = mean_interval(np.maximum(shortfall, 0)), float(np.mean(shortfall < 0))
            rows.append(
                {"component": index + 1, "variance": variances[index], "share": share, "error_rate": rate}
                | {"distance": distance.value, "distance_low": distance.low, "distance_high": distance.high}
                | {"cap_distance": radius * cap_distance(train.shape[1], rate) if rate else np.nan}
            )
    shared = {"kind": "half_space", "dimension": train.shape[1], "radius": radius, "n_points": len(test)}
    return Measurement(pd.DataFrame(rows).assign(**shared))


def _principal_axes(x: NDArray) -> tuple[NDArray, NDArray]:
    """Falling variances (d,), and their directions (d, d) as rows."""
    mean = x.mean(0, dtype=float)
    centred = (x[first : first + _BLOCK_ROWS] - mean for first in range(0, len(x), _BLOCK_ROWS))
    variances, axes = np.linalg.eigh(sum(block.T @ block for block in centred) / len(x))
    return variances[::-1], axes.T[::-1]
