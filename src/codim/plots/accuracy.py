"""Accuracy against the attack's budget."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from codim.analysis.intervals import accuracy_interval
from codim.plots.labels import budget_label, describe, setting_columns
from codim.plots.style import GREY, legend_below, panels, series_style

_COLLAPSED: dict[str, Any] = {"linestyle": ":", "linewidth": 0.7, "alpha": 0.7}
_EXACT: dict[str, Any] = {"linestyle": "--", "linewidth": 0.9}


def accuracy_panels(
    table: pd.DataFrame,
    *,
    by: Sequence[str] = ("classifier",),
    hue: str = "codim",
    columns: int | None = None,
    classifier: str | None = None,
    sampled_points: bool = False,
) -> Figure:
    """Plot accuracy against the budget, from a table of the kind that `stages.accuracy` gives.

    Runs that differ in another setting get their own curves. A network's exact curve is dashed beside its attack's.

    Args:
        by: The table's columns of which each combination of values gets a panel.
        hue: The column of which each value gets a curve.
        columns: The number of panels in a row. By default all are in one.
        classifier: "network" or "nearest_neighbor", to draw that one alone.
        sampled_points: It has no effect, since every band allows for the test points being a sample.
    """
    settings = setting_columns(table)
    shown = table["classifier"] == classifier if classifier else table["status"] != "diverged"
    table = table[shown]
    attacked = ((table["kind"] == "attack") & (table["classifier"] == "network")).any() and "kind" not in by
    beside = attacked & (table["kind"] == "exact") & (table["classifier"] == "network")
    table, exact = table[~beside], table[beside]
    networks = [key for key in settings if key != "kind" and (exact[key].notna() & (exact[key] != "")).any()]
    curves = table.groupby([*by, hue], dropna=False)
    varied = [key for key in settings if key not in (*by, hue) and curves[key].nunique(dropna=False).max() > 1]
    table = table.assign(series=table.groupby([hue, *varied], sort=False, dropna=False).ngroup())
    groups = [rows for _, rows in table.groupby([table[key].factorize()[0] for key in by])]
    columns, count = columns or len(groups), table["series"].nunique()
    figure, axes = panels(
        math.ceil(len(groups) / columns), columns, height=2.7 if len(groups) <= 3 else 2.2, sharey=True
    )
    for ax, rows in zip(axes.flat, groups, strict=False):
        for index, curve in rows.groupby("series"):
            dashed = hue == "classifier" and (curve["kind"] == "transfer").all()
            line = {"label": describe(curve, [hue, *varied]), "linestyle": "--" if dashed else "-"}
            draw_curve(ax, curve, index, count, **line)
            if len(exact) and len(proved := exact.merge(curve[networks].head(1)).query("status == 'ok'")):
                ax.plot(proved.groupby("epsilon")["accuracy"].mean(), color=series_style(index)["color"], **_EXACT)
        title = describe(rows, by)
        finish_axes(ax, rows, title.replace(", ", ",\n", 1) if len(title) * columns > 90 else title)
    for ax in axes.flat[len(groups) :]:
        ax.remove()
    if len(exact):
        axes[0, 0].plot([], [], color=GREY, label="Exact robust accuracy", **_EXACT)
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=2 if varied else 5)
    return figure


def draw_curve(ax: Axes, rows: pd.DataFrame, index: int, series: int, **line: Any) -> None:
    """The healthy retrainings' mean with its 95% band, and each collapsed one as a line of its own."""
    style = series_style(index) | line
    if "seed" in rows and rows.dropna(subset="seed").duplicated(["seed", "epsilon"]).any():
        raise ValueError("these rows hold runs with different settings, which must not be averaged into one curve")
    collapsed = rows["status"] == "collapsed"
    for _, run in rows[collapsed].groupby("seed"):
        ax.plot(run["epsilon"], run["accuracy"], color=style["color"], **_COLLAPSED)
    healthy = rows[~collapsed].groupby("epsilon")
    intervals = [accuracy_interval(at["accuracy"], int(at["n_points"].iloc[0])) for _, at in healthy]
    budgets, (mean, low, high) = list(healthy.groups), np.reshape(intervals, (-1, 3)).T
    # Staggered markers keep coinciding curves apart.
    ax.plot(budgets, mean, markevery=(index % series, series) if len(budgets) > 2 * series else 1, **style)
    ax.fill_between(budgets, low, high, color=style["color"], alpha=0.2, linewidth=0)


def finish_axes(ax: Axes, rows: pd.DataFrame, title: str) -> None:
    spec = ax.get_subplotspec()
    ax.set(title=title, xlabel=budget_label(rows), ylim=(-0.02, 1.03))
    label = "Robust accuracy" if set(rows["kind"]) <= {"exact", "worst_case"} else "Accuracy"
    ax.set_ylabel(label if spec is not None and spec.is_first_col() else "")
    ax.grid(axis="y", alpha=0.4)


def shared_legend(figure: Figure, *, collapsed: bool = False, columns: int = 5) -> None:
    """One legend under the panels, with each label once."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if collapsed:
        entries["A collapsed run"] = Line2D([], [], color=GREY, **_COLLAPSED)
    columns = math.ceil(len(entries) / math.ceil(len(entries) / columns)) if entries else 1  # in even rows
    legend_below(figure, entries, columns, columnspacing=1.2)
