"""Reading an angle histogram's table."""

import pandas as pd


def share_within(rows: pd.DataFrame, degrees: float) -> pd.Series:
    """Each retraining's share of angles below `degrees`."""
    return rows[rows["angle_high"] <= degrees].groupby("seed")["share"].sum()
