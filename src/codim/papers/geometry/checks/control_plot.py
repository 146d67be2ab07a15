"""Control experiments on the cause of the codimension effect."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.papers.geometry.circles.angle_shares import share_within
from codim.plots.accuracy import draw_curve, finish_axes, shared_legend
from codim.plots.labels import describe, name_of
from codim.plots.style import GREY, panels


def control_panels(table: pd.DataFrame) -> Figure:
    """Circles for each optimiser and variant; then staggered Planes, and the angles."""
    table = table[table["status"] != "diverged"]
    codims, curves = sorted(table["codim"].unique()), table.dropna(subset="accuracy")
    circles = curves[curves["dataset"] == "circles"].replace({"variant": {"": "baseline"}})
    figure, axes = panels(3, 5, height=1.95, sharey=True)
    for row, (optimizer, trained) in zip(axes, circles.groupby("optimizer", sort=False), strict=False):
        for ax, (variant, rows) in zip(row, trained.groupby("variant", sort=False), strict=False):
            _draw_codims(ax, rows, codims, f"{name_of('optimizer', optimizer)},\n{name_of('variant', variant)}")
    for ax, (classifier, rows) in zip(
        axes[2], curves[curves["dataset"] == "planes"].groupby("classifier", sort=False), strict=False
    ):
        _draw_codims(ax, rows, codims, f"Staggered Planes,\n{name_of('classifier', classifier)}")
    for ax, degrees in zip(axes[2, 3:], (10, 20), strict=True):
        _draw_angles(ax, table[table["status"] == "ok"].dropna(subset="share"), degrees)
    axes[2, 2].remove()
    for ax in axes.flat:
        ax.title.set_size(7)
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=4)
    return figure


def _draw_codims(ax: Axes, rows: pd.DataFrame, codims: list[float], title: str) -> None:
    for codim, curve in rows.groupby("codim"):
        draw_curve(ax, curve, codims.index(codim), len(codims), label=describe(curve, ["codim"]), markersize=2.5)
    finish_axes(ax, rows, title)


def _draw_angles(ax: Axes, rows: pd.DataFrame, degrees: int) -> None:
    for random, directions in rows.groupby(rows["variant"] == "random_directions"):
        by_codim = directions.groupby("codim")
        mean, low, high = np.array([share_within(at, degrees) for _, at in by_codim]).T
        style = {"color": GREY, "ls": "--", "marker": "x"} if random else {"color": "black", "marker": "."}
        label = "Random directions" if random else "FGSM directions"
        ax.errorbar(list(by_codim.groups), mean, [mean - low, high - mean], label=label, **style)  # type: ignore[arg-type]
    ax.set(xscale="log", xlabel="Codimension", title=f"Share within {degrees}°\nof the normal space")
    ax.grid(axis="y", alpha=0.4)
