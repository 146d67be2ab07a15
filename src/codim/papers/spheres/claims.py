"""Claims of Adversarial Spheres (Gilmer et al. 2018), as a published summary reports them, and their quantities."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from codim.analysis.intervals import Interval, share_interval
from codim.geometry.error_sets import cap_distance
from codim.papers.claim import UNKNOWN, Claim, Parts, above, below, near
from codim.papers.quantities import select
from codim.papers.spheres.figures import PAPER_DIMENSION, PAPER_TRAINING_POINTS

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


_SOURCE = "Adversarial Spheres, second-hand from a summary"
_ONE_RUN = "One training run, whose batch size and learning rate the summary does not give."
_START = f"{_ONE_RUN} Nor does it give the initial weights: on short runs, larger ones than ours erred far less."
_PASSES = (
    "The summary does not say how many passes were made over that set, and the result depends on it. "
    "We judge the last snapshot, and the figure shows the earlier ones."
)
_RELU, _SLICES, _QUADRATIC = ("spheres_relu",), ("spheres_slices",), ("spheres_quadratic",)
_BOUND, _MNIST = ("spheres_bound",), ("spheres_mnist",)
_trained = partial(Claim, needs="paper")  # about a network that saw 50 million points
_on_fixed_set = partial(final, variant="fixed_set")

# fmt: off
CLAIMS = [
    _trained(
        "spheres-relu-no-errors", _SOURCE, "The ReLU network makes no error on 20 million fresh points.",
        "0", "Error rate on the worse sphere", below(1e-6), _RELU,
        partial(final, quantity=counted_error), caveat=_START,
    ),
    _trained(
        "spheres-relu-attack", _SOURCE, "The manifold attack still finds errors on the spheres.",
        "found", "Share of starts that reach an error", above(0.9), _RELU,
        partial(final, quantity=attack_success), caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-relu-distance", _SOURCE, "The mean distance to an error is 0.18.",
        "0.18", "The attack's mean distance", near(0.18, 0.05), _RELU,
        partial(final, quantity=mean_distance), caveat=_ONE_RUN,
    ),
    Claim(
        "spheres-closest-pair", _SOURCE, "The closest pair of 10,000 random points is 1.25 apart.",
        "1.25", "Distance on the inner sphere", near(1.25, 0.05), _RELU, closest_pair,
        caveat="One draw, with no interval.", trained=False,
    ),
    _trained(
        "spheres-errors-are-near", _SOURCE, "Errors are far nearer to a point than other samples are.",
        "0.14", "The attack's mean distance over the closest pair's", below(0.25), _RELU,
        distance_over_closest_pair, "conclusion", "The attack bounds that distance from above.",
    ),
    _trained(
        "spheres-low-dimensions", _SOURCE, "Below 100 dimensions the attack fails.",
        "fails", "Share of starts that reach an error", below(0.05), _RELU,
        success_in_low_dimensions, caveat=_ONE_RUN, enough=trained_long_in_low_dimensions,
        takes="a network below 100 dimensions with the paper's amount of training (the config key "
        "spheres.long_dimensions)",
    ),
    _trained(
        "spheres-slices-round", _SOURCE, "In random planes the decision boundary is nearly a circle.",
        "nearly circular", "Its greatest radius over its least", below(1.1), _SLICES, roundness,
        caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-slices-spike", _SOURCE, "Along adversarial directions it runs well past the outer sphere.",
        "well past", "Its greatest radius over R", above(1.2), _SLICES, protrusion, caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-quadratic-perfect", _SOURCE, "50 million fresh points make the quadratic network perfect.",
        "0", "Number of αᵢ out of range", below(0.5), _QUADRATIC,
        partial(final, quantity=axes_out_of_range, variant="online"),
        caveat=_ONE_RUN,
    ),
    _trained(
        "spheres-quadratic-axes", _SOURCE, "A set of a million points leaves 325 of 500 αᵢ out of range.",
        "325", "Number of αᵢ out of range", near(325, 50), _QUADRATIC,
        partial(_on_fixed_set, quantity=axes_out_of_range), caveat=_PASSES,
    ),
    _trained(
        "spheres-quadratic-rate", _SOURCE, "That network's estimated error rate is 1e-20.",
        "-20", "log₁₀ of the normal estimate", near(-20, 3), _QUADRATIC,
        partial(_on_fixed_set, quantity=partial(log10_error, method="normal")),
        caveat=_PASSES,
    ),
    _trained(
        "spheres-quadratic-attack", _SOURCE, "The attack finds errors of that network.",
        "found", "Share of starts that reach an error", above(0.9), _QUADRATIC,
        partial(_on_fixed_set, quantity=attack_success),
        caveat=f"{_PASSES} A start on a sphere that has no error at all counts as a failure.",
    ),
    _trained(
        "spheres-accurate-yet-wrong", _SOURCE, "A network can be all but perfect with most αᵢ out of range.",
        "no error in 10 million", "log₁₀ of the least exact error rate of such a snapshot", below(-7),
        _QUADRATIC, error_while_mostly_wrong, "conclusion",
    ),
    Claim(
        "spheres-ignored-input", _SOURCE, "At n = 2000, an error of 1e-14 allows ignoring 62% of the input.",
        "0.62", "The largest share that can be ignored", near(0.62, 0.02), _QUADRATIC,
        partial(ignorable, dimension=2000, error=1e-14),
        caveat="The summary does not say how the threshold was set; ours is the best one.", trained=False,
    ),
    Claim(
        "spheres-under-bound", _SOURCE, "No network's errors are farther away than the cap bound allows.",
        "a theorem", "Mean distance over the bound", below(1), _BOUND, share_of_bound, "conclusion",
        "Exact for quadratic networks; for the others, the attack's distance and a counted rate.",
    ),
    Claim(
        "spheres-near-bound", _SOURCE, "Every architecture comes fairly close to that bound.",
        "fairly close", "Mean distance over the bound", above(0.5), _BOUND, share_of_bound,
        caveat="For ReLU networks the attack may overstate the distance.",
    ),
    Claim(
        "spheres-mnist-variance", _SOURCE, "A few principal directions hold most of MNIST's variance.",
        "most", "Share of the first 20", above(0.5), _MNIST, partial(leading_variance, components=20),
        trained=False,
    ),
    Claim(
        "spheres-mnist-half-space", _SOURCE, "On MNIST, a half-space as error set beats the spheres' bound.",
        "comparatively high", "Distance along the first direction at 1% error, over the bound", above(2),
        _MNIST, partial(top_half_space, share=0.01), "conclusion",
        "The bound is that of a sphere with MNIST's dimension and total variance.", trained=False,
    ),
]
# fmt: on
