"""The plots of Adversarial Spheres."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from numpy.typing import NDArray
from scipy.special import ndtri, ndtri_exp

from codim.analysis.intervals import share_interval
from codim.geometry.error_sets import cap_distance
from codim.plots.accuracy import shared_legend
from codim.plots.style import AXIS_COLOUR, BLUE, CLASS_COLOURS, GREEN, GREY, PURPLE, panels, series_style

SPHERE_STYLES: dict[str, dict[str, Any]] = {
    "inner": {"color": CLASS_COLOURS[0], "marker": "o"},
    "outer": {"color": CLASS_COLOURS[1], "marker": "s"},
}


def snapshots(table: pd.DataFrame, *, running: bool = False) -> pd.DataFrame:
    """The measured rows in the order of training. Those with running batch-norm statistics are set apart."""
    rows = table[table["kind"] == "errors"]
    return rows[(rows["statistics"] == "running") == running].sort_values("training_points", kind="stable")


def network_name(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    if first["model"] == "relu":
        return f"ReLU, 2 × {first['hidden_units']:.0f}"
    limit = first["training_set"]
    return f"Quadratic, a set of {limit:,.0f} points" if limit else "Quadratic, fresh points"


def spread(rows: pd.DataFrame, column: str) -> np.ndarray:
    """The interval of `column` as Matplotlib's error bars (2, n)."""
    return np.abs(rows[[f"{column}_low", f"{column}_high"]].to_numpy(float).T - rows[column].to_numpy(float))


def draw_counted_rates(ax: Axes, rows: pd.DataFrame, along: str, **style: Any) -> None:
    """Counted error rates with their intervals. Where no error was seen, an arrow from the upper limit."""
    seen, unseen = rows[rows["n_errors"] > 0], rows[rows["n_errors"] == 0]
    ax.errorbar(seen[along], seen["error_rate"], spread(seen, "error_rate"), elinewidth=0.8, **style)
    limits = unseen["error_rate_high"]
    if len(limits):
        look = {"color": style["color"], "linestyle": "", "marker": "_", "markersize": 6, "elinewidth": 0.8}
        ax.errorbar(unseen[along], limits, 0.5 * limits, uplims=True, **look)


def letter_panels(figure: Figure) -> None:
    """Move each title to the left, behind its panel's letter."""
    for letter, ax in zip("abcdefgh", figure.axes, strict=False):
        ax.set_title(f"({letter}) {ax.get_title()}", loc="left")
        ax.set_title("")


def relu_panels(table: pd.DataFrame, *, dimension: int) -> Figure:
    """The course of training at `dimension`, and then a row for each length of training at the other dimensions."""
    rows, running = snapshots(table), snapshots(table, running=True)
    longest = rows.groupby("dimension")["training_points"].max()
    lengths = sorted(set(longest.drop(dimension, errors="ignore")) or set(longest))
    figure, ((rates, distances), *below) = panels(1 + len(lengths), 2, height=2.4)
    for sphere, style in SPHERE_STYLES.items():
        hollow = style | {"linestyle": "", "markerfacecolor": "none", "markersize": 6}
        for source, look in ((rows, style), (running, hollow)):
            own = source[(source["sphere"] == sphere) & (source["dimension"] == dimension)]
            draw_counted_rates(rates, own, "training_points", **look)
            distances.errorbar(own["training_points"], own["distance"], spread(own, "distance"), **look)
    rates.plot([], [], "o", color=GREY, mfc="none", markersize=6, label="Batch norm not recomputed")
    rates.plot([], [], marker="$↧$", color=GREY, linestyle="", markersize=7, label="No error seen: upper limit")
    _draw_closest_pair(distances, table[table["kind"] == "closest_pair"].iloc[0])
    course = {"xscale": "log", "xlabel": "Training points"}
    rates.set(title=f"Error on fresh samples, n = {dimension}", ylabel="Error rate", yscale="log", **course)
    distances.set(title=f"Distance to an error, n = {dimension}", ylabel="Mean L2 distance", **course)
    for length, (rates_by_n, success) in zip(lengths, below, strict=True):
        _draw_by_dimension(rates_by_n, success, rows[rows["training_points"] == length])
    letter_panels(figure)
    shared_legend(figure, columns=4)
    return figure


def _draw_by_dimension(rates: Axes, success: Axes, rows: pd.DataFrame) -> None:
    for sphere, style in SPHERE_STYLES.items():
        own = rows[rows["sphere"] == sphere].sort_values("dimension")
        apart = own["dimension"] * (0.97 if sphere == "inner" else 1.03)  # their limits often coincide
        draw_counted_rates(rates, own.assign(dimension=apart), "dimension", **style)
        _draw_success(success, own, sphere)
    after, ticks = f"after {rows['training_points'].max():,.0f} points", rows["dimension"].unique()
    rates.set(title=f"Error {after}", ylabel="Error rate", yscale="log")
    success.set(title=f"The attack {after}", ylabel="Share that reach an error", ylim=(-0.04, 1.04))
    for ax in (rates, success):
        ax.set(xscale="log", xlabel="Dimension n")
        ax.set_xticks(ticks, [f"{n:.0f}" for n in ticks])
        ax.set_xticks([], minor=True)


def _draw_success(ax: Axes, rows: pd.DataFrame, sphere: str) -> None:
    counts = rows[["n_found", "n_attacked"]].to_numpy(int)
    share, low, high = np.reshape([share_interval(*pair) for pair in counts], (-1, 3)).T
    # The spheres often coincide here, so the inner one's markers are the larger.
    look: dict[str, Any] = SPHERE_STYLES[sphere] | {"markersize": 6 if sphere == "inner" else 3}
    ax.errorbar(rows["dimension"], share, [share - low, high - share], **look)
    ax.plot([], [], label=f"{sphere.title()} sphere", **SPHERE_STYLES[sphere])


def _draw_closest_pair(ax: Axes, pair: pd.Series) -> None:
    ax.axhline(pair["distance"], color=GREY, linestyle="--", linewidth=1)
    text = f"Closest pair of {pair['n_points']:,.0f} random points: {pair['distance']:.2f}"
    ax.annotate(text, (0.02, pair["distance"]), (0, 3), ax.get_yaxis_transform(), "offset points", color=GREY)
    ax.set_yscale("log")
    ax.set_ylim(min(0.1, ax.get_ylim()[0]), 1.3 * ax.get_ylim()[1])
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())


_TITLES = ("Both random", "Adversarial and random", "Both adversarial")


def slice_panels(table: pd.DataFrame) -> Figure:
    """A row for the sphere that was attacked, and a column for the number of adversarial directions."""
    figure, axes = panels(2, 3, height=2.5)
    for row, (sphere, planes) in zip(axes, table.groupby("sphere", sort=False), strict=False):
        for count, ax in enumerate(row):
            _draw_slice(ax, planes[planes["adversarial_directions"] == count], planes.iloc[0])
            names = [f"Adversarial ({sphere} sphere)"] * count + ["Random"] * (2 - count)
            ax.set(title=_TITLES[count], xlabel=names[0], ylabel=names[1])
    letter_panels(figure)
    shared_legend(figure)
    return figure


def _draw_slice(ax: Axes, rows: pd.DataFrame, settings: pd.Series) -> None:
    curves = rows[rows["kind"] == "boundary"].groupby("curve")
    outline = Path.make_compound_path(*(Path(curve[["u", "v"]].to_numpy(), closed=True) for _, curve in curves))
    fill = to_rgba(SPHERE_STYLES["inner"]["color"], 0.2)
    ax.add_patch(PathPatch(outline, facecolor=fill, edgecolor=AXIS_COLOUR, label="Classified as inner"))
    for (sphere, style), radius, line in zip(
        SPHERE_STYLES.items(), (1, settings["outer_radius"]), ("--", ":"), strict=True
    ):
        look = {"fill": False, "color": style["color"], "linestyle": line, "linewidth": 1.2}
        ax.add_patch(Circle((0, 0), radius, label=f"{sphere.title()} sphere", **look))
    for wrong, marked in rows[rows["kind"] == "worst_point"].groupby("misclassified"):
        label = "Error found" if wrong else "The attack's end, not an error"
        ax.plot(marked["u"], marked["v"], "X" if wrong else "o", color="black", markersize=4.5, label=label)
    _frame(ax, rows[["u", "v"]].to_numpy(float), settings["outer_radius"], settings["extent"])


def _frame(ax: Axes, points: NDArray, outer_radius: float, extent: float) -> None:
    """A square view of `points` (n, 2) and of both spheres."""
    low, high = points.min(0, initial=-outer_radius), points.max(0, initial=outer_radius)
    # Where the class runs out of the grid, its outline follows the edge, which is no boundary.
    limit = 0.98 * extent
    half = min(0.56 * (high - low).max(), limit)
    u, v = ((low + high) / 2).clip(half - limit, limit - half)
    ax.set(xlim=(u - half, u + half), ylim=(v - half, v + half))
    ax.locator_params(nbins=5, integer=True)
    ax.set_box_aspect(1)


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


_COMPONENTS = (1, 3, 10, 30, 100)


def half_space_panels(table: pd.DataFrame, *, share: float = 0.01) -> Figure:
    """Every principal direction at one `share`, and a few of them at every share."""
    figure, ((by_component, by_rate),) = panels(1, 2, height=2.8, sharey=True)
    rows, first = table[table["share"] == share], table.iloc[0]
    by_component.plot(rows["component"], rows["distance"], ".-", color=BLUE, linewidth=0.8, label="Half-space")
    band = rows["distance_low"], rows["distance_high"]
    by_component.fill_between(rows["component"], *band, color=BLUE, alpha=0.3, linewidth=0)
    bound = {"color": "black", "linestyle": "--", "linewidth": 1}
    sphere = f"Bound on a sphere of radius {first['radius']:.2f}, n = {first['dimension']:.0f}"
    by_component.axhline(first["radius"] * cap_distance(int(first["dimension"]), share), label=sphere, **bound)
    by_component.set(title=f"Each direction, at an error rate of {share:.0%}", xscale="log")
    by_component.set(xlabel="Principal direction, by falling variance", ylabel="Mean L2 distance to the error set")
    seen = table[table["error_rate"] > 0].sort_values("error_rate")
    for index, (component, curve) in enumerate(seen[seen["component"].isin(_COMPONENTS)].groupby("component")):
        look = series_style(index) | {"label": f"Direction {component}"}
        by_rate.errorbar(curve["error_rate"], curve["distance"], spread(curve, "distance"), **look)
    shown = seen[seen["component"].isin(_COMPONENTS)]
    by_rate.plot(shown["error_rate"], shown["cap_distance"], label="Sphere's bound", **bound)
    by_rate.set(title="By error rate", xscale="log", xlabel="Share of the test images in the error set")
    by_rate.set_ylim(0, 1.25 * table["distance"].max())
    by_component.legend(loc="upper right")
    by_rate.legend(loc="upper right", labelspacing=0.25, borderaxespad=0)
    letter_panels(figure)
    return figure
