"""The ReLU network on the spheres: rare errors that are near every point."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from codim.analysis.intervals import share_interval
from codim.papers.spheres.plots.common import SPHERE_STYLES, draw_counted_rates, letter_panels, snapshots, spread
from codim.plots.accuracy import shared_legend
from codim.plots.style import GREY, panels


def relu_panels(table: pd.DataFrame, *, dimension: int) -> Figure:
    """The course of training at `dimension`, and then a row for each length of training at the other dimensions."""
    rows, running = snapshots(table), snapshots(table, running=True)
    longest = rows.groupby("dimension")["training_points"].max()
    lengths = sorted(set(longest.drop(dimension, errors="ignore")) or set(longest))
    figure, ((rates, distances), *below) = panels(1 + len(lengths), 2, height=2.4)
    for sphere, style in SPHERE_STYLES.items():
        hollow = style | {"linestyle": "", "markerfacecolor": "none", "markersize": 6}
        for source, look in ((rows, style), (running, hollow)):
            own = source[(source["sphere"] == sphere) & (source["dimension"] == dimension)]
            draw_counted_rates(rates, own, "training_points", **look)
            distances.errorbar(own["training_points"], own["distance"], spread(own, "distance"), **look)
    rates.plot([], [], "o", color=GREY, mfc="none", markersize=6, label="Batch norm not recomputed")
    rates.plot([], [], marker="$↧$", color=GREY, linestyle="", markersize=7, label="No error seen: upper limit")
    _draw_closest_pair(distances, table[table["kind"] == "closest_pair"].iloc[0])
    course = {"xscale": "log", "xlabel": "Training points"}
    rates.set(title=f"Error on fresh samples, n = {dimension}", ylabel="Error rate", yscale="log", **course)
    distances.set(title=f"Distance to an error, n = {dimension}", ylabel="Mean L2 distance", **course)
    for length, (rates_by_n, success) in zip(lengths, below, strict=True):
        _draw_by_dimension(rates_by_n, success, rows[rows["training_points"] == length])
    letter_panels(figure)
    shared_legend(figure, columns=4)
    return figure


def _draw_by_dimension(rates: Axes, success: Axes, rows: pd.DataFrame) -> None:
    for sphere, style in SPHERE_STYLES.items():
        own = rows[rows["sphere"] == sphere].sort_values("dimension")
        apart = own["dimension"] * (0.97 if sphere == "inner" else 1.03)  # their limits often coincide
        draw_counted_rates(rates, own.assign(dimension=apart), "dimension", **style)
        _draw_success(success, own, sphere)
    after, ticks = f"after {rows['training_points'].max():,.0f} points", rows["dimension"].unique()
    rates.set(title=f"Error {after}", ylabel="Error rate", yscale="log")
    success.set(title=f"The attack {after}", ylabel="Share that reach an error", ylim=(-0.04, 1.04))
    for ax in (rates, success):
        ax.set(xscale="log", xlabel="Dimension n")
        ax.set_xticks(ticks, [f"{n:.0f}" for n in ticks])
        ax.set_xticks([], minor=True)


def _draw_success(ax: Axes, rows: pd.DataFrame, sphere: str) -> None:
    counts = rows[["n_found", "n_attacked"]].to_numpy(int)
    share, low, high = np.reshape([share_interval(*pair) for pair in counts], (-1, 3)).T
    # The spheres often coincide here, so the inner one's markers are the larger.
    look: dict[str, Any] = SPHERE_STYLES[sphere] | {"markersize": 6 if sphere == "inner" else 3}
    ax.errorbar(rows["dimension"], share, [share - low, high - share], **look)
    ax.plot([], [], label=f"{sphere.title()} sphere", **SPHERE_STYLES[sphere])


def _draw_closest_pair(ax: Axes, pair: pd.Series) -> None:
    ax.axhline(pair["distance"], color=GREY, linestyle="--", linewidth=1)
    text = f"Closest pair of {pair['n_points']:,.0f} random points: {pair['distance']:.2f}"
    ax.annotate(text, (0.02, pair["distance"]), (0, 3), ax.get_yaxis_transform(), "offset points", color=GREY)
    ax.set_yscale("log")
    ax.set_ylim(min(0.1, ax.get_ylim()[0]), 1.3 * ax.get_ylim()[1])
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
