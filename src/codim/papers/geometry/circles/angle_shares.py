"""Reading an angle histogram's table."""

import pandas as pd

from codim.analysis.intervals import Interval
from codim.analysis.retrainings import accuracy_interval
from codim.papers.claim import UNKNOWN


def share_of(rows: pd.DataFrame) -> Interval:
    """The mean share of the angles that lie in the bins of these `rows`. A point that stalled has no angle."""
    rows = rows.dropna(subset="share")
    if rows.empty:
        return UNKNOWN
    shares = rows.groupby("seed", dropna=False)["share"].sum().clip(upper=1)  # a sum can round past 1
    return accuracy_interval(shares, (rows["n_points"] - rows["n_stalled"]).min())


def share_within(rows: pd.DataFrame, degrees: float) -> Interval:
    """The mean share of the angles below `degrees`."""
    return share_of(rows[rows["angle_high"] <= degrees])
