"""All verdicts on one page."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from codim.plots.style import BLUE, GREY, ORANGE, RED, panels

_VERDICTS = {"reproduced": BLUE, "partly": ORANGE, "inconclusive": GREY, "not reproduced": RED}


def verdict_chart(table: pd.DataFrame) -> Figure:
    """A line for each claim, with a mark under its verdict."""
    figure, axes = panels(height=0.8 + 0.21 * len(table))
    ax = axes[0, 0]
    for line, (_, row) in enumerate(table.iterrows()):
        if row["verdict"] in _VERDICTS:
            marker = "o" if row["aspect"] == "number" else "s"
            ax.plot(list(_VERDICTS).index(row["verdict"]), line, marker, color=_VERDICTS[row["verdict"]], ms=5)
    ax.set_yticks(range(len(table)), [textwrap.fill(claim, 85) for claim in table["claim"]], size=6, linespacing=0.95)
    ax.set_xticks(range(4), [verdict.replace(" ", "\n") for verdict in _VERDICTS], size=6.5)
    ax.set(xlim=(-0.5, 3.5), ylim=(len(table), -1))
    ax.tick_params(length=0, labeltop=True)
    ax.grid(alpha=0.4)
    return figure
