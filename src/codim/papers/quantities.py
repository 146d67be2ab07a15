"""Quantities that claims and plots are made of. Where a table lacks the rows, the interval is NaN."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtri

from codim.analysis.intervals import Interval, accuracy_interval, mean_interval, widen
from codim.papers.claim import UNKNOWN, Parts

Quantity = Callable[[pd.DataFrame], Interval]


def select(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The healthy retrainings' rows that have these values."""
    keep = table["status"] == "ok"
    for column, value in values.items():
        keep &= np.isclose(table[column], value) if isinstance(value, float) else table[column] == value
    return table[keep]


def each(table: pd.DataFrame, column: str, quantity: Quantity) -> Parts:
    """A part for each value of `column`."""
    return {f"{column} {_text(value)}": quantity(rows) for value, rows in table.groupby(column)}


def accuracy_at(eps: float) -> Quantity:
    def quantity(table: pd.DataFrame) -> Interval:
        rows = select(table, epsilon=eps)
        return accuracy_interval(rows["accuracy"], int(rows["n_points"].iloc[0])) if len(rows) else UNKNOWN

    return quantity


def _curves(table: pd.DataFrame) -> pd.DataFrame:
    """The accuracies (retrainings, budgets) below the reach, which is 1. A classifier without a seed has one row."""
    return table[table["epsilon"] < 1].groupby(["seed", "epsilon"], dropna=False)["accuracy"].mean().unstack()


def areas(table: pd.DataFrame) -> pd.Series:
    """Each retraining's area: its mean accuracy over the budgets below the reach."""
    return _curves(table).mean(axis=1)


def area(table: pd.DataFrame) -> Interval:
    curves = _curves(table)
    return UNKNOWN if curves.empty else accuracy_interval(curves, int(table["n_points"].iloc[0]))


def difference(first: Interval, second: Interval) -> Interval:
    """first − second, by adding their intervals' arms in quadrature (MOVER).

    That takes them to be independent. Where they share test points that are hard for both, it is wider than it need be.
    """
    value = first.value - second.value
    low = value - math.hypot(first.value - first.low, second.high - second.value)
    return Interval(value, low, value + math.hypot(first.high - first.value, second.value - second.low))


def drops(table: pd.DataFrame, column: str, quantity: Quantity) -> Parts:
    """How far `quantity` falls from each value of `column` to the next."""
    levels = [(_text(value), quantity(rows)) for value, rows in table.groupby(column)]
    return {f"{column} {a} to {b}": difference(first, second) for (a, first), (b, second) in pairwise(levels)}


def total_drop(table: pd.DataFrame, column: str, quantity: Quantity) -> Interval:
    """How far `quantity` falls from the least value of `column` to the greatest."""
    levels = [quantity(rows) for _, rows in table.groupby(column)]
    return difference(levels[0], levels[-1]) if len(levels) > 1 else UNKNOWN


def spread_ratio(first: pd.Series, second: pd.Series) -> Interval:
    """The ratio of two samples' standard deviations, with the F distribution's interval."""
    if min(len(first), len(second)) < 2 or not second.std() > 0:
        return UNKNOWN
    ratio = float(first.std() / second.std())
    low, high = ratio / np.sqrt(fdtri(len(first) - 1, len(second) - 1, [0.975, 0.025]))
    return Interval(ratio, low, high)


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def over_seeds(rows: pd.DataFrame, column: str) -> Interval:
    return mean_interval(rows.groupby("seed")[column].mean())


def share_of(rows: pd.DataFrame) -> Interval:
    """The mean share of the angles that lie in the bins of these `rows`. A point that stalled has no angle."""
    rows = rows.dropna(subset="share")
    if rows.empty:
        return UNKNOWN
    shares = rows.groupby("seed", dropna=False)["share"].sum().clip(upper=1)  # a sum can round past 1
    return accuracy_interval(shares, (rows["n_points"] - rows["n_stalled"]).min())


def share_within(rows: pd.DataFrame, degrees: float) -> Interval:
    """The mean share of the angles below `degrees`."""
    return share_of(rows[rows["angle_high"] <= degrees])


def median_radius(rows: pd.DataFrame) -> Interval:
    """The mean of the networks' medians. The points count once, so their error is the mean of each network's."""
    networks = rows.groupby("seed")[["median_radius", "median_sample_low", "median_sample_high"]].mean()
    return widen(Interval(*networks.mean()), networks["median_radius"])


def accuracy(rows: pd.DataFrame) -> Interval:
    """The mean accuracy of `rows`: one for each network, or just one for a result that needs none."""
    return accuracy_interval(rows["accuracy"], _images(rows)) if len(rows) else UNKNOWN


def lead(first: pd.DataFrame, second: pd.DataFrame) -> Interval:
    """The accuracy in `first` less that in `second`, paired by network. `first` may be one row that has no network.

    The tables keep no outcome for each image, so over images the two count as independent. That is the wider interval
    where both find the same images hard.
    """
    paired = first.merge(second, on="seed") if first["seed"].notna().any() else first.merge(second, how="cross")
    if paired.empty:
        return UNKNOWN
    ours, theirs = paired["accuracy_x"], paired["accuracy_y"]
    over_images = difference(
        accuracy_interval([ours.mean()], _images(first)), accuracy_interval([theirs.mean()], _images(second))
    )
    return Interval(*np.clip(widen(over_images, ours - theirs), -1, 1).tolist())


def still_sure(gallery: pd.DataFrame) -> Interval:
    """The share of the images that fool 1-NN on which a network stays sure of the true label."""
    rows = gallery.drop_duplicates("seed").query("n_fooled > 0")
    if rows.empty:
        return UNKNOWN
    return accuracy_interval(rows["n_still_sure"] / rows["n_fooled"], int(rows["n_fooled"].min()))


def to_draw(rows: pd.DataFrame) -> pd.DataFrame:
    """The healthy networks' rows, or the collapsed ones' if no network is healthy."""
    return rows[rows["status"] == ("ok" if (rows["status"] == "ok").any() else "collapsed")]


def _images(rows: pd.DataFrame) -> int:
    return int(rows["n_points"].iloc[0])
