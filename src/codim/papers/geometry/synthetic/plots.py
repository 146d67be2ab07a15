"""Plots of angles, gradient fields, attack paths and cross-sections on Circles and Planes."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import Formatter
from numpy.typing import NDArray

from codim.papers.quantities import share_of, share_within
from codim.plots.accuracy import shared_legend
from codim.plots.labels import describe, name_of
from codim.plots.style import AXIS_COLOUR, CLASS_COLOURS, CLASS_SHARE, GREY, HEAT, add_footnote, panels, series_style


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
