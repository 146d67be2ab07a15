"""Gradients and attacks on Planes in two dimensions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from codim.papers.geometry.boundaries.typical import typical_seed
from codim.plots.accuracy import shared_legend
from codim.plots.labels import name_of
from codim.plots.style import AXIS_COLOUR, CLASS_COLOURS, GREY, HEAT, add_footnote, panels

_BACKENDS = {"cleverhans": "as cleverhans has it", "codim": "sound"}


def gradient_maps(table: pd.DataFrame) -> Figure:
    """A row for each backend: directions on the left and lengths on the right."""
    figure, axes = panels(2, 2, height=2.1, sharex=True, sharey=True)
    finite = table["log10_length"][np.isfinite(table["log10_length"])]
    colours = HEAT.with_extremes(bad="#dddddd")
    scale = Normalize(*finite.agg(["min", "max"]).fillna(0))
    for (left, right), (backend, name) in zip(axes, _BACKENDS.items(), strict=True):
        grid = table[table["backend"] == backend].pivot(index="x2", columns="x1")
        lengths = grid["log10_length"]
        arrows = [grid[column].iloc[2::5] for column in ("direction1", "direction2")]
        left.quiver(arrows[0].columns, arrows[0].index, *arrows, pivot="middle", scale=32, width=0.003, color=GREY)
        mesh = right.pcolormesh(lengths.columns, lengths.index, lengths, cmap=colours, norm=scale, rasterized=True)
        left.set(title=f"Direction, {name}", ylabel="x₂")
        right.set(title=f"Length, {name}")
        for ax in (left, right):
            _draw_planes(ax)
    for ax in axes[-1]:
        ax.set_xlabel("x₁")
    figure.colorbar(mesh, ax=axes[:, 1], label="log₁₀ of the gradient's length (grey: exactly 0)", aspect=30)
    shared_legend(figure)
    add_footnote(figure, f"Retraining {table['seed'].iloc[0]:g} is drawn: the typical one, as in Figure 19.")
    return figure


def attack_arrows(table: pd.DataFrame) -> Figure:
    """Arrows for the typical retraining. A title gives their progress, and a line below that of all healthy ones."""
    table, seed = table.dropna(subset="progress"), typical_seed(table)
    figure, axes = panels(2, 3, height=2.3, sharex=True, sharey=True)
    for ax, ((backend, attack), rows) in zip(axes.flat, table.groupby(["backend", "attack"], sort=False), strict=True):
        _draw_planes(ax)
        shown = rows[rows["seed"] == seed]
        moves = shown["end1"] - shown["x1"], shown["end2"] - shown["x2"]
        ax.quiver(shown["x1"], shown["x2"], *moves, angles="xy", scale_units="xy", scale=1, width=0.005, color=GREY)
        labels = shown["label"].to_numpy(int)  # class 0's dots are larger, to show behind class 1's
        ax.scatter(shown["end1"], shown["end2"], s=26 - 20 * labels, c=np.take(CLASS_COLOURS, labels), zorder=3)
        title = f"{name_of('attack', attack)}, {_BACKENDS[backend]}\nprogress {shown['progress'].mean():.2f}"
        ax.set(title=title, ylim=(-2.1, 3.1), yticks=range(-1, 4))
        if len(each := rows[rows["status"] == "ok"].groupby("seed")["progress"].mean()) > 1:
            spread = f"Mean of {len(each)}: {each.mean():.2f}\nRange: {each.min():.2f} to {each.max():.2f}"
            ax.text(0.5, 0.02, spread, transform=ax.transAxes, ha="center", va="bottom", size="small", color=GREY)
    for ax in axes[-1]:
        ax.set_xlabel("x₁")
    for ax in axes[:, 0]:
        ax.set_ylabel("x₂")
    shared_legend(figure)
    rule = "its progress in the six panels is the nearest to the medians of all retrainings"
    add_footnote(figure, f"Arrows and titles are of retraining {seed:g}, the typical one: {rule}.")
    return figure


def _draw_planes(ax: Axes) -> None:
    edged = [withStroke(linewidth=2.6, foreground="white")]  # the maps have these colours too
    for label, colour in enumerate(CLASS_COLOURS):
        ax.plot([-10, 10], [2 * label] * 2, color=colour, path_effects=edged, label=f"Class {label}")
    ax.plot([-10, 10], [1, 1], color=AXIS_COLOUR, linestyle="--", path_effects=edged, label="Decision axis")
