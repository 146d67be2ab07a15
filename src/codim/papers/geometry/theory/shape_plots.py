"""Drawing the points and polylines of a diagram's table."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from codim.plots.style import legend_below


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
