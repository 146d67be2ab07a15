"""The quadratic network: its axis coefficients, its error rate, and the input that can be ignored."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from codim.papers.spheres.plots.common import SPHERE_STYLES, draw_counted_rates, letter_panels, network_name, snapshots
from codim.plots.style import GREEN, GREY, PURPLE, panels, series_style

_SMALL: dict[str, Any] = {"fontsize": 6.5}


def quadratic_panels(table: pd.DataFrame) -> Figure:
    """A row for each network, and one for the check by counting and for the ignorable input."""
    rows = snapshots(table)
    networks = [network for _, network in rows.groupby("training_set")]
    figure, axes = panels(len(networks) + 1, 2, height=2.35)
    for (alphas, rates), network in zip(axes, networks, strict=False):
        _draw_alphas(alphas, network)
        _draw_rates(rates, network)
    axes[0, 0].legend(loc="lower right", ncols=2, columnspacing=1, **_SMALL)
    axes[0, 1].legend(loc="lower left", **_SMALL)
    _draw_check(axes[-1, 0], rows)
    _draw_ignorable(axes[-1, 1], table[table["kind"] == "ignorable"])
    letter_panels(figure)
    return figure


def _draw_alphas(ax: Axes, rows: pd.DataFrame) -> None:
    course = rows[rows["sphere"] == "inner"]
    points, outer_radius = course["training_points"], course["outer_radius"].iloc[0]
    for low, high, name in ((0, 100, "All αᵢ"), (25, 75, "Their middle half")):
        band = course[f"alpha_p{low}"], course[f"alpha_p{high}"]
        ax.fill_between(points, *band, color=PURPLE, alpha=0.25 + low / 100, linewidth=0, label=name)
    ax.plot(points, course["alpha_p50"], color="black", marker=".", linewidth=1, label="Median")
    for limit, label in ((outer_radius**-2, "1/R² and 1"), (1, None)):
        ax.axhline(limit, color=GREEN, linestyle="--", linewidth=1, label=label)
    highest = course["alpha_p100"].max()
    ax.set(title=network_name(rows), xscale="log", xlabel="Training points", ylabel="Axis coefficient αᵢ")
    ax.set_ylim(-0.35 * highest, 1.3 * highest)
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.1 * highest])
    _write_counts(ax, rows.groupby("training_points")["n_out_of_range"].sum())


def _write_counts(ax: Axes, counts: pd.Series) -> None:
    """Write the counts along the top, from the last snapshot back, but for any that would touch the one before."""
    look: dict[str, Any] = {"va": "top", "color": GREY, **_SMALL}
    ax.text(0.01, 0.99, "Number out of range:", transform=ax.transAxes, **look)
    least_ratio, written = (counts.index.max() / counts.index.min()) ** 0.08, np.inf
    for points in counts.index[::-1]:
        if points * least_ratio <= written:
            ax.text(points, 0.915, f"{counts[points]:.0f}", transform=ax.get_xaxis_transform(), ha="center", **look)
            written = points


def _draw_rates(ax: Axes, rows: pd.DataFrame) -> None:
    for sphere, style in SPHERE_STYLES.items():
        own = rows[rows["sphere"] == sphere]
        ax.plot(own["training_points"], own["log10_error_exact"], label=f"Exact, {sphere} sphere", **style)
        estimate = own["log10_error_normal"].where(np.isfinite(own["log10_error_exact"]))
        ax.plot(own["training_points"], estimate, "--", color=style["color"], linewidth=1)
    ax.plot([], [], "--", color=GREY, linewidth=1, label="Normal estimate")
    by_snapshot = rows.groupby("training_points")["n_out_of_range"].sum()
    for perfect in by_snapshot.index[by_snapshot == 0]:
        ax.axvline(perfect, color=GREEN, label="Provably perfect")
    ax.set(title="Its error rate, from the αᵢ", xscale="log", xlabel="Training points", ylabel="Error rate")
    # The values are logarithms already, since the rates can be too small for floating point.
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:g}}}$" if power else "1"))


def _draw_check(ax: Axes, rows: pd.DataFrame) -> None:
    rows = rows.assign(exact=10 ** rows["log10_error_exact"], normal=10 ** rows["log10_error_normal"])
    rows = rows[rows["exact"] * rows["n_tested"] > 0.01]  # a count can say nothing about the others
    ends = [rows["exact"].min(), rows["exact"].max()]
    ax.plot(ends, ends, color=GREY, linewidth=0.8, label="Agreement")
    draw_counted_rates(ax, rows, "exact", color="black", marker="o", linestyle="", label="Counted")
    ax.plot(rows["exact"], rows["normal"], "x", color=PURPLE, markersize=5, mew=1, label="Normal estimate")
    ax.set(title="The check by Monte Carlo", xlabel="Exact error rate", ylabel="Error rate")
    if len(rows):
        ax.set(xscale="log", yscale="log")
    ax.legend(loc="lower right", **_SMALL)


def _draw_ignorable(ax: Axes, rows: pd.DataFrame) -> None:
    for index, (rate, curve) in enumerate(rows.groupby("error_rate", sort=False)):
        style, label = series_style(index + 2), f"$10^{{{np.log10(rate):.0f}}}$"
        ax.plot(curve["dimension"], curve["ignored_share"], label=label, **style)
        ax.plot(curve["dimension"], curve["ignored_share_normal"], "--", color=style["color"], linewidth=0.8)
    ax.plot([], [], "--", color=GREY, linewidth=0.8, label="Normal est.")
    ax.set(title="Input that a classifier can ignore", xscale="log", xlabel="Dimension n", ylim=(0, 1))
    ax.set_ylabel("Share of the coordinates")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    compact: dict[str, Any] = {"title_fontsize": 6.5, "handlelength": 1.5, "labelspacing": 0.25, "borderaxespad": 0}
    ax.legend(loc="lower right", title="Error rate", **compact, **_SMALL)
