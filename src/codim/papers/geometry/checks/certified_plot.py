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
    ("network", "exact"): {"label": "Network, exact", "color": BLUE, "marker": "o"},
    ("network", "attack"): {"label": "Network, BIM (upper bound)", "color": "black", "marker": "^"},
}


def certified_panels(table: pd.DataFrame) -> Figure:
    """A row for each dataset, and a panel for each codimension."""
    table = table[(table["status"] != "diverged") & (table["kind"] != "attack")]
    figure, axes = panels(2, table["codim"].nunique(), height=2.2, sharey=True)
    for row, (_, data) in zip(axes, table.groupby("dataset", sort=False), strict=True):
        for ax, (_, rows) in zip(row, data.groupby("codim"), strict=True):
            _draw_panel(ax, rows, describe(rows, ["dataset", "codim"]))
            for budget in rows["guarantee"].dropna().unique():
                ax.axvline(budget, color=GREEN, linewidth=0.9, linestyle="-.", label="Theorem 3's guarantee ends")
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=4)
    return figure


def mnist_panels(table: pd.DataFrame) -> Figure:
    """A panel for each attack."""
    figure, (axes,) = panels(1, 3, height=2.7, sharey=True)
    attacked = table[table["kind"].isin(["attack", "transfer"])].groupby(["attack", "model"], sort=False)
    for ax, ((attack, model), rows) in zip(axes, attacked, strict=False):
        subject = "attack on 1-NN" if attack == "neighbor" else name_of("model", model)
        _draw_panel(ax, pd.concat([rows, table[table["kind"] == "exact"]]), f"MNIST, {subject}")
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=4)
    return figure


def _draw_panel(ax: Axes, rows: pd.DataFrame, title: str) -> None:
    curves = dict(list(rows.groupby(["classifier", "kind"])))
    for index, (key, style) in enumerate(_CURVES.items()):
        if key in curves:
            draw_curve(ax, curves[key], index, 4, markersize=2.5, **style)
    finish_axes(ax, rows, title.replace(", ", ",\n"))
