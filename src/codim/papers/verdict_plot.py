"""All verdicts, or all answers to our own checks, on one page."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from codim.papers.claim import ANSWERS, CLOSE, VERDICTS
from codim.plots.style import BLUE, GREY, ORANGE, RED, add_footnote, panels

_COLOURS = BLUE, ORANGE, GREY, RED, "#bbbbbb"


def verdict_chart(table: pd.DataFrame) -> Figure:
    """A line for each claim, with a mark under its verdict, and a ring around one that is close."""
    text, outcome, outcomes = ("question", "answer", ANSWERS) if "answer" in table else ("claim", "verdict", VERDICTS)
    figure, ((ax,),) = panels(height=0.8 + 0.21 * len(table))
    for line, row in enumerate(table.to_dict("records")):
        column = outcomes.index(row[outcome])
        ax.plot(column, line, "o" if row.get("aspect") == "number" else "s", color=_COLOURS[column], ms=5)
        if row["close"]:
            ax.plot(column, line, "o", color="black", fillstyle="none", ms=10, markeredgewidth=0.7)
    ax.set_yticks(range(len(table)), [textwrap.fill(each, 75) for each in table[text]], size=6, linespacing=0.95)
    ax.set_xticks(range(5), [each.replace("not ", "not\n") for each in outcomes], size=6.5)
    ax.set(xlim=(-0.5, 4.5), ylim=(len(table), -1))
    ax.tick_params(length=0, labeltop=True)
    ax.grid(alpha=0.4)
    if table["close"].any():
        add_footnote(figure, f"Ringed: close. {CLOSE}")
    return figure
