"""Accuracy against an attack's queries."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from codim.analysis.retrainings import accuracy_interval
from codim.papers.geometry.mnist.quantities import to_draw
from codim.plots.labels import name_of
from codim.plots.style import panels, series_style


def query_curves(table: pd.DataFrame) -> Figure:
    """A panel for each norm. An attack with a fixed cost is a point, with its level drawn across."""
    groups = to_draw(table).groupby("norm", sort=False)
    figure, axes = panels(1, groups.ngroups, height=2.8, sharey=True)
    for ax, (norm, rows) in zip(axes.flat, groups, strict=True):
        for index, (attack, curve) in enumerate(rows.groupby("attack", sort=False)):
            # Each network has rows only at the limits where its own accuracy falls.
            steps = curve.pivot(index="query_limit", columns="seed", values="accuracy").ffill()
            images, spent = int(curve["n_points"].iloc[0]), curve.groupby("seed")["mean_queries"].last().mean()
            share, low, high = np.array([accuracy_interval(at, images) for at in steps.to_numpy()]).T
            style, asked = series_style(index), "gradients" if attack == "pgd" else "labels"
            label = f"{name_of('attack', attack)}: {share[-1]:.1%}, {spent:,.0f} {asked} an image"
            if len(steps) == 1:
                ax.errorbar(steps.index, share, [share - low, high - share], label=label, **style)
                ax.axhline(share[0], color=style["color"], linestyle="--", linewidth=0.8)
            else:
                ax.step(steps.index, share, where="post", color=style["color"], label=label)
                ax.fill_between(steps.index, low, high, step="post", color=style["color"], alpha=0.2, lw=0)
        title = f"{name_of('norm', norm)}, ε = {rows['epsilon'].iloc[0]:g}"
        ax.set(title=title, xscale="log", xlabel="Limit on queries per image")
        ax.legend(loc="lower left", fontsize=7)
    lowest = axes[0, 0].get_ylim()[0]
    axes[0, 0].set(ylabel="Accuracy", ylim=(lowest - 0.25 * (1 - lowest), 1.005))
    return figure
