"""What the figures of Adversarial Spheres share."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.plots.style import CLASS_COLOURS

SPHERE_STYLES: dict[str, dict[str, Any]] = {
    "inner": {"color": CLASS_COLOURS[0], "marker": "o"},
    "outer": {"color": CLASS_COLOURS[1], "marker": "s"},
}


def snapshots(table: pd.DataFrame, *, running: bool = False) -> pd.DataFrame:
    """The measured rows in the order of training. Those with running batch-norm statistics are set apart."""
    rows = table[table["kind"] == "errors"]
    return rows[(rows["statistics"] == "running") == running].sort_values("training_points", kind="stable")


def network_name(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    if first["model"] == "relu":
        return f"ReLU, 2 × {first['hidden_units']:.0f}"
    limit = first["training_set"]
    return f"Quadratic, a set of {limit:,.0f} points" if limit else "Quadratic, fresh points"


def spread(rows: pd.DataFrame, column: str) -> np.ndarray:
    """The interval of `column` as Matplotlib's error bars (2, n)."""
    return np.abs(rows[[f"{column}_low", f"{column}_high"]].to_numpy(float).T - rows[column].to_numpy(float))


def draw_counted_rates(ax: Axes, rows: pd.DataFrame, along: str, **style: Any) -> None:
    """Counted error rates with their intervals. Where no error was seen, an arrow from the upper limit."""
    seen, unseen = rows[rows["n_errors"] > 0], rows[rows["n_errors"] == 0]
    ax.errorbar(seen[along], seen["error_rate"], spread(seen, "error_rate"), elinewidth=0.8, **style)
    limits = unseen["error_rate_high"]
    if len(limits):
        look = {"color": style["color"], "linestyle": "", "marker": "_", "markersize": 6, "elinewidth": 0.8}
        ax.errorbar(unseen[along], limits, 0.5 * limits, uplims=True, **look)


def letter_panels(figure: Figure) -> None:
    """Move each title to the left, behind its panel's letter."""
    for letter, ax in zip("abcdefgh", figure.axes, strict=False):
        ax.set_title(f"({letter}) {ax.get_title()}", loc="left")
        ax.set_title("")
