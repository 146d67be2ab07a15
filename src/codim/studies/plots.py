"""The plots of a study. A user's labels are drawn with `parse_math` off, so that they stay text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from codim.config.study import BASELINE, CONTROL
from codim.plots.accuracy import accuracy_panels
from codim.plots.labels import budget_label
from codim.plots.style import COLOURS, GREY, HEAT, panels
from codim.studies.findings import Findings

_MOST_CLASSES, _CURVE_POINTS = 30, 300
_NARROW = 4.6  # inches: the text stays legible on a phone


def robust_accuracy(table: pd.DataFrame, findings: Findings) -> Figure:
    """Draw each curve from the radii themselves, so that it is right between the table's budgets too."""
    comparison = findings.comparison
    first, last = comparison.budgets[1], comparison.budgets[-1]
    grid = np.geomspace(first, last, _CURVE_POINTS) if comparison.logarithmic else np.linspace(0, last, _CURVE_POINTS)
    figure = Figure(figsize=(_NARROW, 3.1 + 0.1 * len(comparison.radii)), layout="constrained")
    ax, lines = figure.subplots(), {}
    for model in comparison.radii:
        curve, style = comparison.curve(model, grid.tolist()), _style(findings, model)
        exact = not curve["n_open"].any()
        (line,) = ax.plot(grid, curve["accuracy"], **style)
        lines[f"{findings.name(model)} ({'exact' if exact else 'upper bound'})"] = line
        if not comparison.logarithmic:  # a fall right at 0 would hide behind the axis
            ax.plot(0, curve["accuracy"][0], "o", color=style["color"], markersize=3, clip_on=False, zorder=3)
        ax.fill_between(grid, curve["low"], curve["high"], color=style["color"], alpha=0.15, linewidth=0)
        if not exact and comparison.facts[model]["method"] == "solver":
            (line,) = ax.plot(grid, curve["proved_accuracy"], color=style["color"], linestyle=":", linewidth=0.9)
            lines[f"{findings.name(model)} (proved)"] = line
    ax.axvline(comparison.telling_budget, color=GREY, linewidth=0.6, zorder=0)
    ax.set(xscale="log" if comparison.logarithmic else "linear", xlim=(grid[0], 1.02 * last), ylim=(-0.02, 1.02))
    ax.set(xlabel=budget_label(table.dropna(subset="norm")), ylabel="Robust accuracy")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", alpha=0.4)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=1 if max(map(len, lines)) > 34 else 2)
    return figure


def reach_matrix(table: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """The reach of each pair. Of many classes, those of the closest pairs are shown."""
    shown = set(pd.unique(table[["class_a", "class_b"]].to_numpy().ravel())[:_MOST_CLASSES])
    names = [name for name in classes if name in shown]
    matrix = table.pivot(index="class_b", columns="class_a", values="reach").reindex(names[1:], columns=names[:-1])
    figure, axes = panels(height=min(6, 1.2 + 0.3 * len(names)))
    ax, numbers = axes[0, 0], {"annot": len(names) <= 12, "fmt": ".3g", "annot_kws": {"size": 7}}
    # seaborn would draw the labels to measure them, and so take a dollar sign for mathematics.
    bare = matrix.to_numpy(float)
    sns.heatmap(bare, cmap=HEAT, cbar_kws={"label": "Reach"}, xticklabels=False, yticklabels=False, ax=ax, **numbers)
    slant = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 5 else {}
    middles = np.arange(len(matrix)) + 0.5
    ax.set_xticks(middles, map(_short, names[:-1]), parse_math=False, **slant)
    ax.set_yticks(middles, map(_short, names[1:]), parse_math=False)
    return figure


def angle_distributions(table: pd.DataFrame, findings: Findings) -> Figure:
    """Draw cumulative curves, which need no bins whether the angles fill 90° or crowd into 5°."""
    figure = Figure(figsize=(_NARROW, 2.9), layout="constrained")
    ax = figure.subplots()
    lines = {
        findings.name(model): sns.ecdfplot(rows, x="angle", ax=ax, **_style(findings, model)).lines[-1]
        for model, rows in table.groupby("model", sort=False)
    }
    ax.set(xlabel="Angle to the normal space (degrees)", ylabel="Share within that angle", xlim=(0, 90))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=1 if max(map(len, lines)) > 34 else 2)
    return figure


def embedding_panels(table: pd.DataFrame) -> Figure:
    named = table.assign(embedding=[f"{extra:g} extra dimensions" for extra in table["codim"]])
    return accuracy_panels(named, by=["attack", "classifier"], hue="embedding", columns=2)


def _style(findings: Findings, model: str) -> dict[str, Any]:
    if model in (BASELINE, CONTROL):
        return {"color": "black" if model == BASELINE else GREY, "linestyle": "--"}
    turn, index = divmod(findings.comparison.models.index(model), len(COLOURS) - 1)  # the last colour is black
    return {"color": COLOURS[index], "linestyle": "-." if turn % 2 else "-"}


def _short(label: str) -> str:
    return label if len(label) <= 16 else f"{label[:15]}…"
