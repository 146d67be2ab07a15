"""L2 robustness of L∞-robust networks as the dimension rises."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from codim.papers.quantities import median_radius
from codim.plots.accuracy import draw_curve, finish_axes
from codim.plots.style import GREY, add_footnote, panels, series_style

_TITLES = {"poles": "Poles", "random": "Random points"}
_NO_SAMPLE = 10**9  # points, which add no error to a band: every pole is measured


def norm_tradeoff(table: pd.DataFrame) -> Figure:
    """Accuracy curves for each dimension, of the networks and of Λ∞; then the median distance to an error."""
    figure, axes = panels(3, 2, height=2.2, sharey="row")
    for (learned, exact, medians), (points, title) in zip(axes.T, _TITLES.items(), strict=True):
        rows = table[table["points"] == points]
        by_dimension = rows.groupby("ambient_dimension")
        for index, (dimension, curves) in enumerate(by_dimension):
            network, axis = (curves[curves["classifier"] == name] for name in ("network", "linf_axis"))
            colour = series_style(index)["color"]
            drawn = network.assign(n_points=_NO_SAMPLE) if points == "poles" else network
            draw_curve(learned, drawn, index, by_dimension.ngroups, label=f"d = {dimension:g}", markersize=2.5)
            ends = network.assign(most=network["accuracy"] + network["n_open"] / network["n_points"])
            ends = ends.query("status == 'ok'").groupby("epsilon")[["accuracy", "most"]].mean()
            if (ends["most"] > ends["accuracy"]).any():
                learned.plot(ends["most"], color=colour, linestyle=":", linewidth=0.8)
            exact.plot(axis.groupby("epsilon")["accuracy"].first(), color=colour)
            for ax in (learned, exact):
                ax.axvline(1 / np.sqrt(dimension), color=colour, linestyle="--", linewidth=0.7)
        finish_axes(learned, rows, f"{title}: networks")
        finish_axes(exact, rows, f"{title}: Λ∞, exact")
        _draw_medians(medians, rows[rows["epsilon"] == rows["epsilon"].min()])
        medians.set_title(title)
    axes[0, 1].plot([], [], "--", color=GREY, linewidth=0.7, label="1/√d")
    if table["n_unsolved"].any():
        axes[0, 1].plot([], [], ":", color=GREY, linewidth=0.8, label="With the\nopen points")
    for ax in axes[::2, 1]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes[2, 0].set(ylabel="Median L2 distance\nto an error", ylim=(0, None))
    certified = table.groupby("ambient_dimension")["certified_linf"].mean()
    shares = ", ".join(f"{share:.0%} (d = {dimension:g})" for dimension, share in certified.items())
    add_footnote(figure, f"Test points certified at the L∞ budget of training: {shares}.")
    return figure


def _draw_medians(ax: Axes, rows: pd.DataFrame) -> None:
    network = rows[(rows["classifier"] == "network") & (rows["status"] == "ok")].groupby("ambient_dimension")
    mean, low, high = np.reshape([median_radius(at) for _, at in network], (-1, 3)).T
    ax.errorbar(list(network.groups), mean, [mean - low, high - mean], color="black", marker="o", label="Network")
    lower = network["median_lower"].mean()
    ax.fill_between(lower.index, lower, mean, color=GREY, alpha=0.3, linewidth=0, label="Left open")
    exact = rows[rows["classifier"] == "linf_axis"].groupby("ambient_dimension")["median_radius"].first()
    ax.plot(exact, "-.", color=GREY, label="Λ∞, exact")
    ax.plot(exact.index, 1 / np.sqrt(exact.index), "--", color=GREY, label="1/√d")
    ax.set(xscale="log", xlabel="Dimension d")
    ax.set_xticks(exact.index, [f"{dimension:g}" for dimension in exact.index])
    ax.minorticks_off()
