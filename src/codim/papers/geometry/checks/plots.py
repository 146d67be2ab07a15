"""Plots of proved robustness beside attacks, and of the controls on the cause of the codimension effect."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.papers.quantities import share_within
from codim.plots.accuracy import draw_curve, finish_axes, shared_legend
from codim.plots.labels import describe, name_of
from codim.plots.style import BLUE, GREEN, GREY, ORANGE, RED, panels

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
