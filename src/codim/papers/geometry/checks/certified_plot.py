"""What is proved about robustness, beside what attacks find."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.plots.accuracy import draw_curve, finish_axes, shared_legend
from codim.plots.labels import describe, name_of
from codim.plots.style import BLUE, GREEN, ORANGE, RED, panels

_CURVES: dict[tuple[str, str], dict[str, Any]] = {
    ("nearest_neighbor", "exact"): {"label": "1-NN, exact", "color": RED, "marker": "D"},
    ("nearest_neighbor", "transfer"): {"label": "1-NN, transfer attack", "color": ORANGE, "marker": "s", "ls": "--"},
    ("nearest_neighbor", "attack"): {"label": "1-NN, neighbour attack", "color": ORANGE, "marker": "v"},
    ("network", "worst_case"): {"label": "Network, best attack (upper bound)", "color": BLUE, "marker": "o"},
    ("network", "certified"): {"label": "Network, certified (lower bound)", "color": BLUE, "marker": "", "ls": "--"},
    ("network", "attack"): {"label": "Network, BIM (upper bound)", "color": "black", "marker": "^"},
}


def certified_panels(table: pd.DataFrame) -> Figure:
    """A row for each dataset. Synthetic data has a panel a codimension, and MNIST one an attack."""
    table = table[table["status"] != "diverged"]
    synthetic, images = table[table["dataset"] != "mnist"], table[table["dataset"] == "mnist"]
    columns = max(3, synthetic["codim"].nunique())
    figure, axes = panels(3, columns, height=2.0, sharey=True)
    for row, (_, data) in zip(axes, synthetic.groupby("dataset", sort=False), strict=False):
        for ax, (_, rows) in zip(row, data.groupby("codim"), strict=False):
            _draw_panel(ax, rows[rows["kind"] != "attack"], describe(rows, ["dataset", "codim"]))
    exact = images[images["kind"] == "exact"]
    attacked = images[images["kind"] != "exact"].groupby(["attack", "model"], sort=False)
    for ax, ((attack, model), rows) in zip(axes[-1], attacked, strict=False):
        subject = "attack on 1-NN" if attack == "neighbor" else name_of("model", model)
        _draw_panel(ax, pd.concat([rows, exact]), f"MNIST, {subject}")
    for ax in axes.flat:
        if not ax.lines:
            ax.remove()
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=3)
    return figure


def _draw_panel(ax: Axes, rows: pd.DataFrame, title: str) -> None:
    curves = dict(list(rows.groupby(["classifier", "kind"])))
    for index, (key, style) in enumerate(_CURVES.items()):
        if key in curves:
            draw_curve(ax, curves[key], index, 4, markersize=2.5, **style)
    bracket = rows[(rows["status"] == "ok") & rows["kind"].isin(["certified", "worst_case"])]
    if len(bracket):
        ends = bracket.pivot_table(index="epsilon", columns="kind", values="accuracy")
        ax.fill_between(ends.index, ends["certified"], ends["worst_case"], color=BLUE, alpha=0.12, linewidth=0)
    for budget in rows["guarantee"].dropna().unique():
        ax.axvline(budget, color=GREEN, linewidth=0.9, linestyle="-.", label="Theorem 3's guarantee ends")
    finish_axes(ax, rows, title.replace(", ", ",\n"))
