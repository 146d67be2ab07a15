"""The distance to an error against the error rate, under the spherical cap's bound."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray
from scipy.special import ndtri, ndtri_exp

from codim.papers.spheres.plots.common import letter_panels, network_name, snapshots, spread
from codim.plots.accuracy import shared_legend
from codim.plots.style import GREY, panels, series_style

_POWERS = (1, 2, 4, 6, 10, 15, 20, 30, 50, 100, 200, 300)  # of 1/10: where the rate's ticks may go


def bound_panels(table: pd.DataFrame) -> Figure:
    """Plot distances, in units of each sphere's radius, against error rates on an axis linear in Φ⁻¹(1 − rate)."""
    figure, ((whole, near), (ratios, looseness)) = panels(2, 2, height=2.7)
    rows, bound = snapshots(table), table[table["kind"] == "bound"]
    rows = rows[rows["n_found"] > 0].sort_values(["model", "hidden_units"], ascending=False)
    rows = rows.assign(depth=_depths(rows))
    rows = rows[rows["depth"] < -ndtri(bound["error_rate"].min())]
    depths = -ndtri(bound["error_rate"].to_numpy(float))
    cap = np.interp(rows["depth"], depths[::-1], bound["cap_distance"].to_numpy()[::-1])
    rows = rows.assign(cap=cap * rows["radius"])
    for ax in (whole, near):
        ax.plot(depths, bound["cap_distance"], color="black", linewidth=1, label="Cap bound, exact")
        ax.plot(depths, bound["cap_distance_normal"], "--", color=GREY, linewidth=1, label="Φ⁻¹(1 − μ)/√n")
    for index, (_, network) in enumerate(rows.groupby(["model", "hidden_units", "variant"], sort=False)):
        for sphere, own in network.groupby("sphere"):
            style = series_style(index) | {"linestyle": "", "markeredgewidth": 0.8, "elinewidth": 0.6}
            style["markerfacecolor"] = style["color"] if sphere == "inner" else "none"
            for ax in (whole, near):
                _draw_points(ax, own, own["radius"], style)
            _draw_points(ratios, own, own["cap"], style)
            if "looseness" in own and own["looseness"].notna().any():
                looseness.errorbar(own["exact_distance"] / own["radius"], 100 * (own["looseness"] - 1), **style)
        whole.plot([], [], linestyle="", label=network_name(network), **series_style(index))
    whole.plot([], [], "o", color=GREY, mfc="none", mew=0.8, label="Hollow: outer sphere")
    whole.plot([], [], marker="$↦$", color=GREY, linestyle="", markersize=7, label="No error seen: upper limit")
    counted = rows.loc[rows["model"] == "relu", "depth"]
    for ax, shown in ((whole, rows["depth"]), (near, counted), (ratios, rows["depth"])):
        last = 1.05 * max([2.0, *shown]) + 0.5
        _label_rates(ax, min([0.0, *shown]) - 0.2, last)
        if ax is not ratios:
            tallest = (rows["distance"] / rows["radius"])[rows["depth"] <= last]
            top = max([last / np.sqrt(bound["dimension"].iloc[0]), *tallest])
            ax.set(ylabel="Attack's distance / radius", ylim=(0, 1.05 * top))
    whole.set_title("All snapshots")
    near.set_title("Where errors can be counted")
    ratios.axhline(1, color="black", linewidth=1)
    ratios.set(title="Against the bound", ylabel="Attack's distance / bound")
    looseness.set(title="How loose the attack is", xlabel="Exact mean distance / radius")
    looseness.set_ylabel("Attack's excess (%)")
    looseness.axhline(0, color="black", linewidth=1)
    letter_panels(figure)
    shared_legend(figure, columns=3)
    return figure


def _depths(rows: pd.DataFrame) -> NDArray:
    """Φ⁻¹(1 − rate): of the exact rate where there is one, else of the count or of its upper limit."""
    counted = np.log10(rows["error_rate"].where(rows["n_errors"] > 0, rows["error_rate_high"]))
    known = rows["log10_error_exact"].fillna(counted) if "log10_error_exact" in rows else counted
    return -ndtri_exp(np.log(10) * known.to_numpy(float)).clip(max=3)


def _draw_points(ax: Axes, rows: pd.DataFrame, unit: pd.Series, style: dict[str, Any]) -> None:
    heights = rows["distance"] / unit
    ax.errorbar(rows["depth"], heights, spread(rows, "distance") / unit.to_numpy(), **style)
    counted, look = rows["model"] == "relu", {"color": style["color"], "linestyle": "", "elinewidth": 0.6}
    seen, unseen = counted & (rows["n_errors"] > 0), counted & (rows["n_errors"] == 0)
    ends = (-ndtri(rows.loc[seen, f"error_rate_{end}"]) for end in ("low", "high"))
    ax.hlines(heights[seen], *ends, color=style["color"], linewidth=0.6)
    if unseen.any():
        ax.errorbar(rows.loc[unseen, "depth"], heights[unseen], xerr=0.25, xlolims=True, capsize=1.5, **look)


def _label_rates(ax: Axes, first: float, last: float) -> None:
    ticks = {0.0: "0.5"}
    for power in _POWERS:
        depth = float(-ndtri(10.0**-power))
        if max(ticks) + (last - first) / 8 < depth < last:
            ticks[depth] = f"$10^{{-{power}}}$"
    ax.set_xticks(list(ticks))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda depth, _: ticks.get(depth, "")))
    ax.set(xlim=(first, last), xlabel="Error rate μ (probit scale)")
