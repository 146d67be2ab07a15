"""Accuracy against an attack's queries."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from codim.analysis.intervals import accuracy_interval
from codim.plots.labels import name_of
from codim.plots.style import panels, series_style


def query_curves(table: pd.DataFrame) -> Figure:
    """A panel for each norm. An attack with a fixed cost is a point, with its level drawn across."""
    groups = table.groupby("norm", sort=False)
    figure, axes = panels(1, groups.ngroups, height=2.8, sharey=True)
    for ax, (norm, rows) in zip(axes.flat, groups, strict=True):
        for index, (attack, curve) in enumerate(rows.groupby("attack", sort=False)):
            style, last = series_style(index), curve.iloc[-1]
            share, low, high = np.array([accuracy_interval([a], last["n_points"]) for a in curve["accuracy"]]).T
            asked = "gradients" if attack == "pgd" else "labels"
            label = f"{name_of('attack', attack)}: {share[-1]:.1%}, {last['mean_queries']:,.0f} {asked} an image"
            if len(curve) == 1:
                ax.errorbar(curve["query_limit"], share, [share - low, high - share], label=label, **style)
                ax.axhline(share[0], color=style["color"], linestyle="--", linewidth=0.8)
            else:
                ax.step(curve["query_limit"], share, where="post", color=style["color"], label=label)
                ax.fill_between(curve["query_limit"], low, high, step="post", color=style["color"], alpha=0.2, lw=0)
        title = f"{name_of('norm', norm)}, ε = {rows['epsilon'].iloc[0]:g}"
        ax.set(title=title, xscale="log", xlabel="Limit on queries per image")
        ax.legend(loc="lower left", fontsize=7)
    lowest = axes[0, 0].get_ylim()[0]
    axes[0, 0].set(ylabel="Accuracy", ylim=(lowest - 0.25 * (1 - lowest), 1.005))
    return figure
