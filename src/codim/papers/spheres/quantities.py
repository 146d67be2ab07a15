"""Quantities that the claims of Adversarial Spheres are made of."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from codim.analysis.intervals import Interval, share_interval
from codim.geometry.caps import cap_distance
from codim.papers.claim import UNKNOWN, Parts
from codim.papers.quantities import select
from codim.papers.spheres.scale import PAPER_DIMENSION, PAPER_TRAINING_POINTS

_LEAST_ERRORS = 10  # fewer say too little about a rate to place a network against the bound
Rows = Callable[[pd.DataFrame], Interval]


def final(table: pd.DataFrame, quantity: Rows, **values: str | int) -> Parts:
    """The `quantity` of the last snapshot's two rows, by default at the paper's dimension."""
    rows = _snapshots(table, **{"dimension": PAPER_DIMENSION} | values)
    return {"": quantity(_last(rows))} if len(rows) else {}


def counted_error(rows: pd.DataFrame) -> Interval:
    """The counted error rate of the worse sphere."""
    return _interval(rows.nlargest(1, "error_rate").iloc[0], "error_rate")


def attack_success(rows: pd.DataFrame) -> Interval:
    return share_interval(int(rows["n_found"].sum()), int(rows["n_attacked"].sum()))


def mean_distance(rows: pd.DataFrame) -> Interval:
    """The attack's mean distance to an error, over both spheres."""
    value = rows["distance"].mean(skipna=False)
    half = math.hypot(*(rows["distance_high"] - rows["distance"])) / len(rows)
    return Interval(value, value - half, value + half)


def axes_out_of_range(rows: pd.DataFrame) -> Interval:
    return _certain(rows["n_out_of_range"].sum())


def log10_error(rows: pd.DataFrame, method: str) -> Interval:
    """The log₁₀ of the error rate over both spheres, by the `method` "exact" or "normal"."""
    return _certain(np.logaddexp.reduce(rows[f"log10_error_{method}"] * math.log(10)) / math.log(10) - math.log10(2))


def closest_pair(table: pd.DataFrame) -> Parts:
    rows = table[(table["kind"] == "closest_pair") & (table["dimension"] == PAPER_DIMENSION)]
    return {"": _certain(rows["distance"].item())} if len(rows) else {}


def distance_over_closest_pair(table: pd.DataFrame) -> Parts:
    distance, pair = final(table, mean_distance), closest_pair(table)
    return {"": Interval(*np.divide(distance[""], pair[""].value))} if distance and pair else {}


def success_in_low_dimensions(table: pd.DataFrame) -> Parts:
    """The attack's success at each n below 100. If some were trained as long as the paper's, only they count."""
    rows = _in_low_dimensions(table)
    if trained_long_in_low_dimensions(table):
        rows = rows[rows["training_points"] >= PAPER_TRAINING_POINTS]
    return {f"n {n:g}": attack_success(_last(own)) for n, own in rows.groupby("dimension")}


def trained_long_in_low_dimensions(table: pd.DataFrame) -> bool:
    return bool((_in_low_dimensions(table)["training_points"] >= PAPER_TRAINING_POINTS).any())


def _in_low_dimensions(table: pd.DataFrame) -> pd.DataFrame:
    return _snapshots(table).query("dimension < 100")


def error_while_mostly_wrong(table: pd.DataFrame) -> Parts:
    """The least exact error rate of any snapshot that has more than half of its αᵢ out of range."""
    rates = [
        log10_error(rows, "exact")
        for _, rows in _snapshots(table).groupby(["variant", "training_points"])
        if 2 * rows["n_out_of_range"].sum() > rows["dimension"].iloc[0]
    ]
    return {"": min(rates)} if rates else {}


def ignorable(table: pd.DataFrame, dimension: int, error: float) -> Parts:
    asked = (table["dimension"] == dimension) & np.isclose(table["error_rate"], error, atol=0)
    rows = table[(table["kind"] == "ignorable") & asked]
    columns = {"exact": "ignored_share", "normal estimate": "ignored_share_normal"}
    return {name: _certain(share) for name, column in columns.items() for share in rows[column]}


def roundness(table: pd.DataFrame) -> Parts:
    """The boundary's greatest radius over its least, in each random plane."""

    def ratio(plane: pd.DataFrame) -> Interval:
        radii = _boundary_radii(plane, 0)
        return _certain(radii.max() / radii.min())

    planes = select(table).groupby("sphere") if "sphere" in table else ()
    return {f"plane {number}": ratio(plane) for number, (_, plane) in enumerate(planes, 1)}


def protrusion(table: pd.DataFrame) -> Parts:
    """The boundary's greatest radius over R, in the planes of errors on the outer sphere."""
    if "sphere" not in table:  # the network diverged
        return {}
    rows = table[table["sphere"] == "outer"]
    reach = {count: (_boundary_radii(rows, count) / rows["outer_radius"]).max() for count in (1, 2)}
    return {f"{count} adversarial": _certain(ratio) for count, ratio in reach.items()}


def share_of_bound(table: pd.DataFrame) -> Parts:
    """Distance over the cap's, for each network and sphere at the last snapshot whose error rate is known."""
    rows = _snapshots(table).reindex(columns=table.columns.union(["log10_error_exact", "n_errors", "sphere"]))
    known = (rows["n_errors"] >= _LEAST_ERRORS) | rows["log10_error_exact"].between(-300, 0)
    groups = rows[known].groupby(["model", "hidden_units", "variant", "sphere"])
    return {
        f"{model} {units:g} {variant} {sphere}": _against_bound(_last(own).iloc[0])
        for (model, units, variant, sphere), own in groups
    }


def top_half_space(table: pd.DataFrame, share: float) -> Parts:
    rows = select(table, component=1, share=share)
    if not len(rows):
        return {}
    return {"": Interval(*np.divide(_interval(rows.iloc[0], "distance"), rows["cap_distance"].item()))}


def leading_variance(table: pd.DataFrame, components: int) -> Parts:
    variances = table.groupby("component")["variance"].first()
    return {"": _certain(variances.head(components).sum() / variances.sum())}


def _against_bound(row: pd.Series) -> Interval:
    distance, rate = _interval(row, "distance"), _interval(row, "error_rate")
    if math.isfinite(row["log10_error_exact"]):
        distance, rate = _interval(row, "exact_distance"), _certain(10 ** row["log10_error_exact"])
    bounds = [row["radius"] * cap_distance(int(row["dimension"]), share) for share in rate]
    return Interval(*np.divide(distance, bounds)) if min(bounds) > 0 else UNKNOWN


def _boundary_radii(table: pd.DataFrame, adversarial: int) -> pd.Series:
    rows = select(table, kind="boundary", adversarial_directions=adversarial)
    return np.hypot(rows["u"], rows["v"])


def _snapshots(table: pd.DataFrame, **values: str | int) -> pd.DataFrame:
    return select(table[table["statistics"] != "running"], kind="errors", **values)


def _last(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["training_points"] == rows["training_points"].max()]


def _interval(row: pd.Series, name: str) -> Interval:
    return Interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _certain(value: float) -> Interval:
    return Interval(float(value), float(value), float(value))
