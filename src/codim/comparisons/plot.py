"""A comparison's robust accuracy against the budget, with 1-NN's beside it, and the intervals that its CSV shows."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from codim.analysis.intervals import accuracy_interval
from codim.plots.accuracy import draw_curve, finish_axes, shared_legend
from codim.plots.labels import describe
from codim.plots.style import GREY, panels, series_style


def with_intervals(table: pd.DataFrame, *, keys: Sequence[str]) -> pd.DataFrame:
    """Put the settings `keys` first, and give each healthy row its curve's `mean`, `low` and `high` at its budget."""
    table = table[[*keys, *table.columns.drop(list(keys))]].assign(mean=np.nan, low=np.nan, high=np.nan)
    for _, rows in table[table["status"] == "ok"].groupby([*keys, "classifier", "epsilon"], dropna=False):
        interval = accuracy_interval(rows["accuracy"], int(rows["n_points"].iloc[0]))
        table.loc[rows.index, ["mean", "low", "high"]] = list(interval)
    return table


_LETTERS_AN_INCH = 14  # of a title
_LEAST_INCHES_A_PANEL = 1.5
_KINDS = {"exact": ("-", "Exact"), "worst_case": ("--", "Worst case over our attacks")}


def comparison_panels(table: pd.DataFrame, *, curves: Sequence[str], by: Sequence[str]) -> Figure:
    """A panel for each combination of the columns `by`, with a curve for each of `curves`. 1-NN follows its data."""
    table = table[table["status"] != "diverged"].replace("", None)
    neighbors = table["classifier"] == "nearest_neighbor"
    of_data = [key for key in by if table.loc[neighbors, key].notna().any()]
    shown = [
        (rows, describe(rows, keys)) for data in _groups(table, of_data) for rows, keys in _panels(data, by, of_data)
    ]
    of_networks = [key for key in curves if table.loc[neighbors, key].isna().all()]
    series = [describe(rows, curves) for rows in _groups(table[~neighbors] if of_networks else table, curves)]
    columns = _columns(len(shown), len(_groups(table, of_data)))
    lines = math.ceil(len(shown) / columns)
    figure, axes = panels(lines, columns, height=2.9 if lines == 1 else 2.3, sharey=True)
    for index, name in enumerate(series):  # for the legend
        axes[0, 0].plot([], [], linestyle="", label=name, **series_style(index))
    for kind in table["kind"].unique():
        axes[0, 0].plot([], [], color=GREY, linestyle=_KINDS[kind][0], label=_KINDS[kind][1])
    for ax, (rows, title) in zip(axes.flat, shown, strict=False):
        for curve in _groups(rows, curves):
            line: dict[str, Any] = {"linestyle": _KINDS[curve["kind"].iloc[0]][0]}
            if (name := describe(curve, curves)) not in series:
                line |= {"color": "black", "marker": None}
            draw_curve(ax, curve, series.index(name) if name in series else 0, max(4, len(series)), **line)
        if (reach := rows["reach"].dropna().unique()).size == 1 and reach[0] < rows["epsilon"].max():
            ax.axvline(reach[0], color=GREY, linewidth=0.7, linestyle="-.", label="Reach, without noise")
        finish_axes(
            ax, rows, textwrap.fill(title or "Network", int(_LETTERS_AN_INCH * figure.get_figwidth() / columns))
        )
    for ax in axes.flat[len(shown) :]:
        ax.remove()
    shared_legend(figure, collapsed=(table["status"] == "collapsed").any(), columns=4)
    return figure


def _groups(table: pd.DataFrame, keys: Sequence[str]) -> list[pd.DataFrame]:
    """Split the table by its `keys`, in the order of the config's lists."""
    return [rows for _, rows in table.groupby([table[key].factorize()[0] for key in keys])] if keys else [table]


def _panels(data: pd.DataFrame, by: Sequence[str], of_data: Sequence[str]) -> Iterator[tuple[pd.DataFrame, list[str]]]:
    """The rows of each panel on the same data, and the columns that make its title."""
    networks = data[data["classifier"] == "network"]
    for rows in _groups(networks, by) if len(networks) else ():
        yield rows, [*by] if len(by) > len(of_data) else ["classifier", *by]
    yield data[data["classifier"] == "nearest_neighbor"], ["classifier", *of_data]


def _columns(count: int, datasets: int) -> int:
    """The number of panels in a row. Each dataset gets a row of its own, where its panels fit one."""
    most = min(4, max(1, int(mpl.rcParams["figure.figsize"][0] / _LEAST_INCHES_A_PANEL)))
    each, left_over = divmod(count, datasets)
    return each if not left_over and 2 <= each <= most else min(count, 3, most)
