"""A comparison's table, with the numbers of its curves and bands."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from codim.analysis.retrainings import accuracy_interval


def with_intervals(table: pd.DataFrame, *, keys: Sequence[str]) -> pd.DataFrame:
    """Put the settings `keys` first, and give each healthy row its curve's `mean`, `low` and `high` at its budget."""
    table = table[[*keys, *table.columns.drop(list(keys))]].assign(mean=np.nan, low=np.nan, high=np.nan)
    for _, rows in table[table["status"] == "ok"].groupby([*keys, "classifier", "epsilon"], dropna=False):
        interval = accuracy_interval(rows["accuracy"], int(rows["n_points"].iloc[0]))
        table.loc[rows.index, ["mean", "low", "high"]] = list(interval)
    return table
