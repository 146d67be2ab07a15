"""The volume and covering bounds, from the tables of `codim.papers.geometry.theory.bounds`."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from codim.plots.style import BLUE, ORANGE, panels, series_style

_DASHES = ("-", "--", ":", "-.")


def plot_flat_bounds(table: pd.DataFrame) -> Figure:
    """Plot the share of a flat's tube that its grid covers, and the samples each needs, against codimension."""
    figure, ((left, right),) = panels(1, 2, height=2.9, sharex=True)
    needs = {
        "samples_for_flat": (BLUE, r"flat $\Pi$: a grid"),
        "samples_for_tube": (ORANGE, r"tube $\Pi^1$: Theorem 6"),
    }
    for index, (dimension, rows) in enumerate(table.groupby("dimension")):
        dashes, curves = _DASHES[index % len(_DASHES)], dict(iter(rows.groupby("quantity")))
        share = curves["covered_share"]
        left.plot(share["codim"], _percent(share), dashes, color="black", label=f"$k$ = {dimension}")
        for quantity, (colour, label) in needs.items():
            curve = curves[quantity]
            right.plot(curve["codim"], curve["log10_value"], dashes, color=colour, label=None if index else label)
    left.set(title="Upper bound (Equation 7), capped at 100%", ylabel=r"Share of $\Pi^1$ within 1 of the grid (%)")
    right.set(title=f"Unit balls in a cover (side {table['side'].iloc[0]:g})", ylabel="Samples")
    _label_as_powers(right)
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Codimension $d - k$")
    left.legend(title="Both panels")
    right.legend()
    return figure


def plot_sphere_bounds(table: pd.DataFrame) -> Figure:
    """Plot the share of a sphere's tube that samples cover, and the samples that it needs, against dimension."""
    figure, ((left, centre, right),) = panels(1, 3, height=2.8, sharex=True)
    views = dict(iter(table.groupby("quantity")))
    budgets, counts = table["epsilon"].nunique(), table["samples"].nunique()
    for axes, quantity, series, fixed in (
        (left, "share_by_epsilon", "epsilon", "samples"),
        (centre, "share_by_samples", "samples", "epsilon"),
        (right, "samples_for_tube", "epsilon", None),
    ):
        for index, (_, rows) in enumerate(views[quantity].groupby(series)):
            values = _percent(rows) if fixed else rows["log10_value"]
            # The curve that the first two panels share keeps its style, and the other counts get their own.
            style = series_style(index if series == "epsilon" else budgets + counts - 2 - index)
            axes.plot(rows["ambient_dimension"], values, label=_setting(rows, series), markevery=0.12, **style)
        if fixed:
            title = f"Upper bound, {_setting(views[quantity], fixed)}"
            axes.set(title=title, ylabel=r"Share of $S^\epsilon$ covered (%)")
        axes.set_xlabel("Ambient dimension $d$")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.26), ncols=2, columnspacing=1)
    right.set(title="Lower bound", ylabel=r"Samples to cover $S^\epsilon$")
    _label_as_powers(right)
    return figure


def _percent(rows: pd.DataFrame) -> pd.Series:
    """A bound on a share, capped where it says nothing."""
    return 100 * 10 ** rows["log10_value"].clip(upper=0)


def _setting(rows: pd.DataFrame, column: str) -> str:
    value = rows[column].iloc[0]
    return rf"$\epsilon$ = {value:g}" if column == "epsilon" else f"$n = 10^{{{math.log10(value):.3g}}}$"


def _label_as_powers(axes: Axes) -> None:
    """Label an axis of logarithms as powers of 10. The counts themselves can overflow a float."""
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda exponent, _: f"$10^{{{exponent:g}}}$")
