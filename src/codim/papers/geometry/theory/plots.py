"""Plots of the paper's diagrams, and of its volume and covering bounds."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from codim.plots.style import (
    AXIS_COLOUR,
    BLUE,
    CLASS_COLOURS,
    GREEN,
    GREY,
    ORANGE,
    RED,
    legend_below,
    panels,
    series_style,
)


def parts(table: pd.DataFrame, element: str) -> list[NDArray]:
    """An element's polylines or point sets, each (m, 2)."""
    return [rows[["x", "y"]].to_numpy() for _, rows in table[table["element"] == element].groupby("part")]


def draw(axes: Axes, table: pd.DataFrame, element: str, label: str | None = None, **style: Any) -> None:
    """Draw an element: as dots if `style` names only a marker, and otherwise as lines."""
    if "marker" in style:
        style.setdefault("linestyle", "none")
    for points in parts(table, element):
        axes.plot(*points.T, label=label, **style)


def measure(axes: Axes, table: pd.DataFrame, element: str, text: str, offset: tuple[float, float]) -> None:
    """Draw a segment as a double arrow, with `text` at `offset` points from its middle."""
    start, end = parts(table, element)[0]
    arrow = {"arrowstyle": "<|-|>", "color": "black", "linewidth": 0.8, "shrinkA": 1.5, "shrinkB": 1.5}
    axes.annotate("", tuple(start), tuple(end), arrowprops=arrow, size=7, zorder=5)
    write(axes, (start + end) / 2, text, offset)


def write(axes: Axes, point: NDArray, text: str, offset: tuple[float, float]) -> None:
    """Put `text` at `offset` points from `point`, running away from it."""
    align = "left" if offset[0] > 0 else "right" if offset[0] < 0 else "center"
    axes.annotate(text, tuple(point), offset, textcoords="offset points", ha=align, va="center", zorder=6)


def bare(axes: Axes, **limits: Any) -> None:
    """Give the axes true proportions, and no ticks or frame."""
    axes.set(aspect="equal", **limits)
    axes.set_axis_off()


def shared_legend(figure: Figure, **options: Any) -> None:
    """One legend under all panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    options.setdefault("ncols", len(entries))
    legend_below(figure, entries, **options)


_SAMPLE = {"marker": "o", "color": "black", "markersize": 4.5, "zorder": 4}
_CLASS_MARKERS = ("o", "s")


def plot_decision_axes(table: pd.DataFrame) -> Figure:
    """A panel for each pair of manifolds, with its decision axis."""
    groups = table.groupby("panel", sort=False)
    figure, grid = panels(1, groups.ngroups, height=2.2, sharex=True, sharey=True)
    for axes, (title, rows) in zip(grid.flat, groups, strict=True):
        _draw_classes(axes, rows)
        draw(axes, rows, "axis", r"decision axis $\Lambda_2$", color=AXIS_COLOUR, linestyle="--", linewidth=1.6)
        bare(axes, title=title)
    shared_legend(figure)
    return figure


def plot_nearest_neighbor_proof(table: pd.DataFrame) -> Figure:
    """Theorem 3's proof: the query's distances to the other class and to its own nearest sample."""
    figure, ((axes,),) = panels(height=3.6)
    _draw_classes(axes, table)
    draw(axes, table, "axis", r"decision axis $\Lambda_2$", color=AXIS_COLOUR, linestyle="--", linewidth=1.6)
    edges = parts(table, "tube")
    # Contours keep the tube on one side, so its two edges run in opposite directions and join into a ring.
    tube = r"tube $\mathcal{M}_1^\epsilon$"
    axes.fill(*np.concatenate(edges).T, color=CLASS_COLOURS[0], alpha=0.18, linewidth=0, label=tube)
    ball = r"ball of radius $2\,\mathrm{rch} - \epsilon$, free of $\mathcal{M}_2$"
    draw(axes, table, "empty_ball", ball, color=GREY, linestyle=":")
    draw(axes, table, "samples", r"$\delta$-cover of $\mathcal{M}_1$", **_SAMPLE)
    draw(axes, table, "query", "query $q$", marker="D", color=RED, markersize=5, zorder=6)
    measure(axes, table, "epsilon", r"$\epsilon$", (-5, 0))
    measure(axes, table, "to_axis", r"$\geq \mathrm{rch} - \epsilon$", (-5, 0))
    measure(axes, table, "from_axis", r"$\geq \mathrm{rch}$", (-5, 0))
    measure(axes, table, "to_sample", r"$\leq \epsilon + \delta$", (5, 5))
    measure(axes, table, "cover", r"$\leq \delta$", (0, -9))
    write(axes, parts(table, "query")[0][0], "$q$", (6, 6))
    write(axes, parts(table, "to_sample")[0][1], "$x$", (4, -7))
    bare(axes, xlim=(-3, 3), ylim=(-1.3, 2.8))
    shared_legend(figure, ncols=4)
    return figure


def plot_grid_cover(table: pd.DataFrame) -> Figure:
    """A grid that δ-covers a square."""
    figure, ((axes,),) = panels(height=3.4)
    for ball in parts(table, "balls"):
        axes.fill(*ball.T, color=GREY, alpha=0.1, linewidth=0, label=r"$\delta$-ball")
    draw(axes, table, "flat", r"edge of $\Pi$", color=CLASS_COLOURS[0], linewidth=1.6)
    draw(axes, table, "grid", color=GREY, linewidth=0.5)
    draw(axes, table, "samples", "sample", **_SAMPLE)
    draw(axes, table, "farthest", "cell centre: farthest from the samples", **_SAMPLE | {"marker": "s", "color": BLUE})
    measure(axes, table, "spacing", r"$\Delta = 2\delta/\sqrt{k}$", (0, -11))
    measure(axes, table, "cover", r"$\delta$", (-4, 5))
    bare(axes)
    shared_legend(figure)
    return figure


def plot_tube_lower_bound(table: pd.DataFrame) -> Figure:
    """A segment's tube, and the normal balls inside it."""
    figure, ((axes,),) = panels(height=1.9)
    draw(axes, table, "flat", r"flat $\Pi$", color=CLASS_COLOURS[0], linewidth=2.2, zorder=3, solid_capstyle="butt")
    draw(axes, table, "normal_balls", r"normal $(d-k)$-balls of radius $\delta$", color=GREEN)
    draw(axes, table, "tube", r"edge of the tube $\Pi^\delta$", color="black", linestyle="--")
    measure(axes, table, "radius", r"$\delta$", (4, -5))
    bare(axes)
    shared_legend(figure)
    return figure


def plot_separating_polygons(table: pd.DataFrame) -> Figure:
    """A panel for each ε, with the simplest polygon between the circles' tubes."""
    groups = table.groupby("epsilon")
    figure, grid = panels(1, groups.ngroups, height=2.4, sharex=True, sharey=True)
    for axes, (eps, rows) in zip(grid.flat, groups, strict=True):
        for label, colour in enumerate(CLASS_COLOURS):
            name = f"C_{label + 1}"
            draw(axes, rows, f"class_{label}", f"${name}$", color=colour)
            outside, inside = parts(rows, f"tube_{label}")
            ring = np.concatenate([outside, inside[::-1]])
            axes.fill(*ring.T, color=colour, alpha=0.25, linewidth=0, label=rf"tube ${name}^\epsilon$")
        boundary = r"simplest robust boundary $\mathcal{D}_f$"
        draw(axes, rows, "polygon", boundary, color="black", linewidth=0.7, linestyle="-", marker="o", ms=1.8)
        sides = len(parts(rows, "polygon")[0]) - 1
        bare(axes, title=rf"$\epsilon$ = {eps:g}" + f"\n{sides} segments (bound {rows['bound'].iloc[0]:.2f})")
    shared_legend(figure)
    return figure


def plot_synthetic_datasets(table: pd.DataFrame) -> Figure:
    """Circles in the plane, and Planes in space."""
    figure, ((left, placeholder),) = panels(1, 2, height=3.7, width_ratios=(1, 1.5))
    right = figure.add_subplot(placeholder.get_subplotspec(), projection="3d", proj_type="ortho")
    placeholder.remove()
    for (dataset, split, element), rows in table.groupby(["dataset", "split", "element"], sort=False):
        label = int(str(element).removeprefix("class_"))
        axes, columns = (left, ["x", "y"]) if dataset == "circles" else (right, ["x", "y", "z"])
        style = {"marker": _CLASS_MARKERS[label], "color": CLASS_COLOURS[label], "label": f"class {label}"}
        size = 2.8 if dataset == "planes" else 1.6
        if split == "test":
            style, size = {"marker": "o", "color": "black", "label": "test point (cell centre)"}, 1.3
        axes.plot(*rows[columns].to_numpy().T, linestyle="none", markersize=size, markeredgewidth=0, **style)
    left.set(aspect="equal", anchor="N", title="Circles", xlabel="$x_1$", ylabel="$x_2$")
    right.set(anchor="N", title="Planes ($x_3$ stretched)", xlabel="$x_1$", ylabel="$x_2$", zlabel="$x_3$")
    right.locator_params(nbins=3)
    right.set_zticks(table["z"].dropna().unique())
    right.set_box_aspect((1, 1, 0.8))
    right.tick_params(pad=-1)
    right.xaxis.labelpad = 0
    right.grid(False)
    right.view_init(elev=28, azim=-72)
    shared_legend(figure, markerscale=2)
    return figure


def plot_voronoi_and_delaunay(table: pd.DataFrame) -> Figure:
    """A Voronoi diagram beside its dual."""
    figure, ((left, right),) = panels(1, 2, height=3.5)
    draw(left, table, "voronoi", "Voronoi edge", color=BLUE)
    draw(right, table, "voronoi", color=BLUE, linewidth=0.5, alpha=0.3)
    draw(right, table, "delaunay", "Delaunay edge", color=CLASS_COLOURS[0])
    draw(right, table, "empty_ball", "empty circumcircle", color=GREY, linestyle="--")
    for axes, title in ((left, "Voronoi diagram"), (right, "Delaunay triangulation")):
        draw(axes, table, "samples", "sample", **_SAMPLE)
        draw(axes, table, "centre", "circumcentre", marker="D", color=RED, zorder=4)
        bare(axes, title=title, xlim=(-0.08, 1.08), ylim=(-0.08, 1.08))
    shared_legend(figure)
    return figure


def _draw_classes(axes: Axes, table: pd.DataFrame) -> None:
    for label, colour in enumerate(CLASS_COLOURS):
        draw(axes, table, f"class_{label}", rf"manifold $\mathcal{{M}}_{label + 1}$", color=colour, linewidth=1.8)


_DASHES = ("-", "--", ":", "-.")


def plot_flat_bounds(table: pd.DataFrame) -> Figure:
    """Plot the share of a flat's tube that its grid covers, and the samples each needs, against codimension."""
    figure, ((left, right),) = panels(1, 2, height=2.9, sharex=True)
    needs = {
        "samples_for_flat": (BLUE, r"flat $\Pi$: a grid"),
        "samples_for_tube": (ORANGE, r"tube $\Pi^1$: Theorem 6"),
    }
    for index, (dimension, rows) in enumerate(table.groupby("dimension")):
        dashes, curves = _DASHES[index % len(_DASHES)], dict(iter(rows.groupby("quantity")))
        share = curves["covered_share"]
        left.plot(share["codim"], _percent(share), dashes, color="black", label=f"$k$ = {dimension}")
        for quantity, (colour, label) in needs.items():
            curve = curves[quantity]
            right.plot(curve["codim"], curve["log10_value"], dashes, color=colour, label=None if index else label)
    left.set(title="Upper bound (Equation 7), capped at 100%", ylabel=r"Share of $\Pi^1$ within 1 of the grid (%)")
    right.set(title=f"Unit balls in a cover (side {table['side'].iloc[0]:g})", ylabel="Samples")
    _label_as_powers(right)
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Codimension $d - k$")
    left.legend(title="Both panels")
    right.legend()
    return figure


def plot_sphere_bounds(table: pd.DataFrame) -> Figure:
    """Plot the share of a sphere's tube that samples cover, and the samples that it needs, against dimension."""
    figure, ((left, centre, right),) = panels(1, 3, height=2.8, sharex=True)
    views = dict(iter(table.groupby("quantity")))
    budgets, counts = table["epsilon"].nunique(), table["samples"].nunique()
    for axes, quantity, series, fixed in (
        (left, "share_by_epsilon", "epsilon", "samples"),
        (centre, "share_by_samples", "samples", "epsilon"),
        (right, "samples_for_tube", "epsilon", None),
    ):
        for index, (_, rows) in enumerate(views[quantity].groupby(series)):
            values = _percent(rows) if fixed else rows["log10_value"]
            # The curve that the first two panels share keeps its style, and the other counts get their own.
            style = series_style(index if series == "epsilon" else budgets + counts - 2 - index)
            axes.plot(rows["ambient_dimension"], values, label=_setting(rows, series), markevery=0.12, **style)
        if fixed:
            title = f"Upper bound, {_setting(views[quantity], fixed)}"
            axes.set(title=title, ylabel=r"Share of $S^\epsilon$ covered (%)")
        axes.set_xlabel("Ambient dimension $d$")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.26), ncols=2, columnspacing=1)
    right.set(title="Lower bound", ylabel=r"Samples to cover $S^\epsilon$")
    _label_as_powers(right)
    return figure


def _percent(rows: pd.DataFrame) -> pd.Series:
    """A bound on a share, capped where it says nothing."""
    return 100 * 10 ** rows["log10_value"].clip(upper=0)


def _setting(rows: pd.DataFrame, column: str) -> str:
    value = rows[column].iloc[0]
    return rf"$\epsilon$ = {value:g}" if column == "epsilon" else f"$n = 10^{{{math.log10(value):.3g}}}$"


def _label_as_powers(axes: Axes) -> None:
    """Label an axis of logarithms as powers of 10. The counts themselves can overflow a float."""
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda exponent, _: f"$10^{{{exponent:g}}}$")
