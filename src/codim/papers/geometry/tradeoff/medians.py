"""The median distance to an error, with its interval over the retrainings and the points."""

import pandas as pd

from codim.analysis.intervals import Interval
from codim.analysis.retrainings import widen


def median_radius(rows: pd.DataFrame) -> Interval:
    """The mean of the networks' medians. The points count once, so their error is the mean of each network's."""
    networks = rows.groupby("seed")[["median_radius", "median_sample_low", "median_sample_high"]].mean()
    return widen(Interval(*networks.mean()), networks["median_radius"])
