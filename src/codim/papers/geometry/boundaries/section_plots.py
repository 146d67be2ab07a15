"""Cross-sections of decision boundaries, averaged over retrainings."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import Formatter
from numpy.typing import NDArray

from codim.plots.labels import name_of
from codim.plots.style import CLASS_SHARE, panels


def section_grid(table: pd.DataFrame, *, half_side: float, pixels: int) -> Figure:
    """A row for each classifier and a column for each height. The training circles are drawn in."""
    table = table.dropna(subset="z")
    classifiers, heights = (table.groupby(["optimizer", "epochs"], sort=False, dropna=False), table["z"].unique())
    figure, axes = panels(classifiers.ngroups, len(heights), height=1.1, sharex=True, sharey=True)
    for row, ((optimizer, epochs), rows) in zip(axes, classifiers, strict=True):
        for ax, z in zip(row, heights, strict=True):
            share = _inner_share(rows[(rows["z"] == z) & (rows["status"] == "ok")], half_side, pixels)
            extent = (-half_side, half_side) * 2
            image = ax.imshow(share, cmap=CLASS_SHARE, vmin=0, vmax=1, origin="lower", extent=extent)
            for radius in (1, 3):
                ax.add_patch(Circle((0, 0), radius, fill=False, color="k", linewidth=0.5, ls="-" if z == 0 else ":"))
            title = Formatter.fix_minus(f"z = {z:g}") if row[0] is axes[0, 0] else ""
            ax.set(xticks=[-3, 0, 3], yticks=[-3, 0, 3], title=title)
            ax.tick_params(length=2)
        name = "1-NN" if pd.isna(epochs) else f"{name_of('optimizer', optimizer)},\n{epochs:g} epochs"
        row[0].set_ylabel(f"{name}\ny")
    for ax in axes[-1]:
        ax.set_xlabel("x")
    label = "Share of retrainings that give the inner circle's label"
    figure.colorbar(image, ax=axes, location="bottom", label=label, shrink=0.5, aspect=35, pad=0.02)
    return figure


def _inner_share(runs: pd.DataFrame, half_side: float, pixels: int) -> NDArray:
    cells = (runs[["y", "x_low", "x_high"]].dropna().to_numpy() + half_side) * pixels / (2 * half_side)
    row, start, stop = np.rint(cells - [0.5, 0, 0]).astype(int).T
    change = np.zeros((pixels, pixels + 1))
    np.add.at(change, (row, start), 1)
    np.add.at(change, (row, stop), -1)
    return change.cumsum(1)[:, :-1] / (runs["seed"].nunique(dropna=False) or np.nan)
