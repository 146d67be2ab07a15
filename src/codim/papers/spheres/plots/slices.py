"""Slices of a decision boundary between two spheres."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path
from numpy.typing import NDArray

from codim.papers.spheres.plots.common import SPHERE_STYLES, letter_panels
from codim.plots.accuracy import shared_legend
from codim.plots.style import AXIS_COLOUR, panels

_TITLES = ("Both random", "Adversarial and random", "Both adversarial")


def slice_panels(table: pd.DataFrame) -> Figure:
    """A row for the sphere that was attacked, and a column for the number of adversarial directions."""
    figure, axes = panels(2, 3, height=2.5)
    for row, (sphere, planes) in zip(axes, table.groupby("sphere", sort=False), strict=False):
        for count, ax in enumerate(row):
            _draw_slice(ax, planes[planes["adversarial_directions"] == count], planes.iloc[0])
            names = [f"Adversarial ({sphere} sphere)"] * count + ["Random"] * (2 - count)
            ax.set(title=_TITLES[count], xlabel=names[0], ylabel=names[1])
    letter_panels(figure)
    shared_legend(figure)
    return figure


def _draw_slice(ax: Axes, rows: pd.DataFrame, settings: pd.Series) -> None:
    curves = rows[rows["kind"] == "boundary"].groupby("curve")
    outline = Path.make_compound_path(*(Path(curve[["u", "v"]].to_numpy(), closed=True) for _, curve in curves))
    fill = to_rgba(SPHERE_STYLES["inner"]["color"], 0.2)
    ax.add_patch(PathPatch(outline, facecolor=fill, edgecolor=AXIS_COLOUR, label="Classified as inner"))
    for (sphere, style), radius, line in zip(
        SPHERE_STYLES.items(), (1, settings["outer_radius"]), ("--", ":"), strict=True
    ):
        look = {"fill": False, "color": style["color"], "linestyle": line, "linewidth": 1.2}
        ax.add_patch(Circle((0, 0), radius, label=f"{sphere.title()} sphere", **look))
    for wrong, marked in rows[rows["kind"] == "worst_point"].groupby("misclassified"):
        label = "Error found" if wrong else "The attack's end, not an error"
        ax.plot(marked["u"], marked["v"], "X" if wrong else "o", color="black", markersize=4.5, label=label)
    _frame(ax, rows[["u", "v"]].to_numpy(float), settings["outer_radius"], settings["extent"])


def _frame(ax: Axes, points: NDArray, outer_radius: float, extent: float) -> None:
    """A square view of `points` (n, 2) and of both spheres."""
    low, high = points.min(0, initial=-outer_radius), points.max(0, initial=outer_radius)
    # Where the class runs out of the grid, its outline follows the edge, which is no boundary.
    limit = 0.98 * extent
    half = min(0.56 * (high - low).max(), limit)
    u, v = ((low + high) / 2).clip(half - limit, limit - half)
    ax.set(xlim=(u - half, u + half), ylim=(v - half, v + half))
    ax.locator_params(nbins=5, integer=True)
    ax.set_box_aspect(1)
