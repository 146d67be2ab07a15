"""Histograms of the angle between perturbations and the normal space."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.papers.geometry.circles.angle_shares import share_of, share_within
from codim.plots.labels import describe
from codim.plots.style import GREY, panels, series_style


def angle_histograms(table: pd.DataFrame) -> Figure:
    """A panel for each codimension, with the shares within 10° and 20°."""
    groups = table.groupby("codim")
    figure, axes = panels(1, groups.ngroups, height=2.3, sharex=True, sharey=True)
    # Shares too small to see don't widen the axis.
    seen = table.groupby(["codim", "angle_high"])["share"].mean().loc[lambda share: share > 1e-3]
    widest = max([30, *seen.index.get_level_values("angle_high")])
    for index, (ax, (_, rows)) in enumerate(zip(axes.flat, groups, strict=True)):
        _draw_histogram(ax, rows[rows["status"] == "ok"].dropna(subset="share"), series_style(index)["color"])
        ax.set(title=describe(rows, ["codim"]), xlim=(0, widest), ylabel="")
    axes[0, 0].set_ylabel("Share of perturbations per 2°")
    figure.supxlabel("Angle to the normal space (degrees)", size="medium")
    return figure


def _draw_histogram(ax: Axes, rows: pd.DataFrame, colour: str) -> None:
    if rows.empty:
        return
    bins = rows.groupby(["angle_low", "angle_high"])
    low_edge, high_edge = np.array(list(bins.groups)).T
    mean, low, high = np.array([share_of(in_bin) for _, in_bin in bins]).T
    middles = (low_edge + high_edge) / 2
    sns.histplot(x=middles, weights=mean, bins=[*low_edge, high_edge[-1]], color=colour, alpha=1, ax=ax)
    ax.vlines(middles, low, high, color="black", linewidth=0.6)
    lines = []
    for degrees in (10, 20):
        ax.axvline(degrees, color=GREY, linewidth=0.6, linestyle="--")
        lines.append(f"within {degrees}°: {share_within(rows, degrees).value:.1%}")
    ax.text(1, 0.96, "\n".join(lines), transform=ax.transAxes, ha="right", va="top", size=7, backgroundcolor="w")
