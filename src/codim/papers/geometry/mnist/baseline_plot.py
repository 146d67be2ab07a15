"""Single accuracies with their intervals."""

import pandas as pd
from matplotlib.figure import Figure

from codim.analysis.intervals import accuracy_interval
from codim.plots.labels import name_of
from codim.plots.style import panels, series_style


def baseline_accuracies(table: pd.DataFrame) -> Figure:
    """A line for each row of the table."""
    table = table[table["status"] != "diverged"]
    figure, axes = panels(height=0.9 + 0.27 * len(table))
    ax, names = axes[0, 0], []
    for position, (_, row) in enumerate(table.iterrows()):
        share, low, high = accuracy_interval([row["accuracy"]], row["n_points"])
        clean = row["attack"] == "none"
        ax.errorbar(share, position, xerr=[[share - low], [high - share]], **series_style(0 if clean else 1))
        ax.text(1.04, position, f"{share:.2%} of {row['n_points']:,.0f}", va="center")
        who = name_of("model", row["model"]) if row["classifier"] == "network" else "1-NN"
        names.append(
            f"{who}, " + ("clean" if clean else f"{name_of('attack', row['attack'])} at ε = {row['epsilon']:g}")
        )
    ax.set(xlabel="Accuracy", xlim=(-0.02, 1.02), ylim=(len(table) - 0.5, -0.5))
    ax.set_yticks(range(len(table)), names)
    ax.grid(alpha=0.4)
    return figure
