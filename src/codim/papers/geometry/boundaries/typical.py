"""The one retraining that Figures 18 and 19 draw."""

import pandas as pd


def typical_seed(paths: pd.DataFrame) -> int:
    """The retraining whose mean progress under each attack and backend is nearest to the medians, in least squares.

    A collapsed one counts only if no other is left.
    """
    paths = paths.dropna(subset="progress")
    healthy = paths[paths["status"] == "ok"]
    progress = (healthy if len(healthy) else paths).pivot_table("progress", "seed", ["backend", "attack"])
    return int(((progress - progress.median()) ** 2).sum(axis=1).idxmin())


def typical_field(table: pd.DataFrame) -> pd.DataFrame:
    """The typical retraining's gradient field, from a table of every retraining's attack paths and field."""
    if "progress" not in table:  # all diverged
        return table
    field = table[table["progress"].isna() & (table["seed"] == typical_seed(table))]
    return field.drop(columns=["label", "epsilon", "end1", "end2", "progress", "predicted"])
