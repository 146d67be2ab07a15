"""Single accuracies with their intervals."""

import pandas as pd
from matplotlib.figure import Figure

from codim.papers.geometry.mnist.quantities import accuracy, to_draw
from codim.plots.labels import name_of
from codim.plots.style import panels, series_style


def baseline_accuracies(table: pd.DataFrame) -> Figure:
    """A line for each classifier and attack."""
    lines = table[table["status"] != "diverged"].groupby(["attack", "classifier", "model"], sort=False, dropna=False)
    figure, axes = panels(height=0.9 + 0.27 * lines.ngroups)
    ax, names = axes[0, 0], []
    for position, rows in enumerate(to_draw(rows) for _, rows in lines):
        (share, low, high), row = accuracy(rows), rows.iloc[0]
        clean = row["attack"] == "none"
        ax.errorbar(share, position, xerr=[[share - low], [high - share]], **series_style(0 if clean else 1))
        text = f"{share:.2%} [{low:.2%}, {high:.2%}] of {row['n_points']:,.0f}"
        if len(rows) > 1:
            text += f", {len(rows)} networks"
        if row["status"] == "collapsed":
            text += ", collapsed"
        ax.text(1.04, position, text, va="center")
        who = name_of("model", row["model"]) if row["classifier"] == "network" else "1-NN"
        names.append(
            f"{who}, " + ("clean" if clean else f"{name_of('attack', row['attack'])} at ε = {row['epsilon']:g}")
        )
    ax.set(xlabel="Accuracy", xlim=(-0.02, 1.02), ylim=(lines.ngroups - 0.5, -0.5))
    ax.set_yticks(range(lines.ngroups), names)
    ax.grid(alpha=0.4)
    return figure
