"""What a study found, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from codim.geometry.sampling_conditions import nearest_neighbor_cover
from codim.studies.budgets import middle_budget
from codim.studies.findings import BASELINE, GIVEN, Findings

NAMES = {
    GIVEN: "your model",
    "natural": "the naturally trained network",
    "robust": "the adversarially trained network",
    BASELINE: "1-NN",
}
_MASKED_GAP, _MASKED_SHARE, _FAR_BEHIND = 0.02, 0.01, 0.2


def number(value: float) -> str:
    return "–" if np.isnan(value) else f"{float(f'{value:.3g}'):g}"


def summary(findings: Findings) -> Iterator[str]:
    data, closest = findings.data, findings.separation.iloc[0]
    yield (
        f"{len(data.y_train):,} training and {len(data.y_test):,} test rows, with {findings.features:,} "
        f"features and {len(findings.classes)} classes. Distances are {_units(findings.options)}."
    )
    mle, two_nn = findings.dimension["dimension"]
    if np.isnan(mle):
        yield "There are too few distinct rows to estimate the intrinsic dimension."
    else:
        yield (
            f"The intrinsic dimension is about {mle:.1f} (a second estimator "
            f"{'fails here' if np.isnan(two_nn) else f'gives {two_nn:.1f}'}), "
            f"so the codimension is about {findings.features - mle:,.0f}."
        )
    yield (
        f"The closest classes are “{closest.class_a}” ({closest.row_a}) and “{closest.class_b}” "
        f"({closest.row_b}), {number(2 * closest.reach)} apart. No classifier is robust on every row "
        f"at ε = {number(closest.reach)}, the reach, or above."
    )
    yield from _robustness(findings)


def _units(options: Mapping[str, Any]) -> str:
    scale = "the data's own units" + f" divided by {options['divide_by']:g}" * (options["divide_by"] != 1)
    norm = "L2" if options["norm"] == "2" else "L∞"
    return f"{norm}, in {'standard deviations' if options['standardize'] else scale}"


def _robustness(findings: Findings) -> Iterator[str]:
    table = findings.accuracy.dropna(subset="accuracy")
    eps = middle_budget(sorted(set(table["epsilon"])))
    clean, attacked = (table[table["epsilon"] == at].set_index("model")["accuracy"] for at in (0, eps))
    yield (
        f"On {len(findings.rows):,} test rows, the nearest-neighbour classifier (1-NN) gets "
        f"{clean[BASELINE]:.1%} right, and provably keeps {attacked[BASELINE]:.1%} under any change "
        f"of up to ε = {eps:g}."
    )
    exact = table[table["epsilon"] == eps].set_index("model")["kind"] == "exact"
    for model in findings.attacked:
        gap = 100 * (attacked[model] - attacked[BASELINE])
        at_most, at_least, at_best = ("",) * 3 if exact[model] else ("at most ", "at least ", "at best ")
        standing = f"{at_least}{-gap:.1f} points behind" if gap < 0 else f"{at_most}{gap:.1f} points ahead of"
        yield (
            f"{_capital(NAMES[model])} gets {clean[model]:.1%} right, and keeps {at_most or 'exactly '}"
            f"{attacked[model]:.1%} at ε = {eps:g}: {standing if gap else f'{at_best}level with'} 1-NN."
        )


def sampling_condition(findings: Findings) -> str:
    """Theorem 3's verdict. The measured reach errs high and the cover low, so only a "no" is final."""
    if findings.options["norm"] != "2":
        return "Theorem 3 does not apply: it needs 1-NN to measure in the attack's norm, and 1-NN uses L2."
    reach, cover = findings.separation["reach"].iloc[0], findings.cover["distance"].iloc[0]
    allowed = nearest_neighbor_cover(reach, 0) if reach else 0
    condition = "Theorem 3's condition for a robust 1-NN, δ ≤ 2(reach − ε),"
    if cover >= allowed:
        return (
            f"{condition} cannot hold for any ε > 0: δ is at least {number(cover)}, "
            f"and twice the reach is at most {number(allowed)}."
        )
    return (
        f"{condition} can hold for ε up to {number((allowed - cover) / 2)} at most. "
        "This is no guarantee, since more test rows could only raise the measured δ and lower the reach."
    )


def warnings(findings: Findings) -> Iterator[str]:
    if len(duplicates := findings.duplicates):
        first = duplicates[duplicates["group"] == 1].drop_duplicates("label").head(4)
        rows = ", ".join(f"{row} (“{label}”)" for row, label in first[["row", "label"]].to_numpy())
        yield f"Points that occur under more than one label: {duplicates['group'].max()}. One is at {rows}."
    largest, own_units = findings.columns.iloc[0], not findings.options["standardize"]
    if own_units and largest["share"] > max(0.5, 1.8 / findings.features):
        yield (
            f"The column “{largest['column']}” dominates the distances, with {largest['share']:.1%} of the "
            "variance. If the columns have different units, pass --standardize."
        )
    low, high = np.sort(findings.dimension["dimension"])
    if np.isnan(high) and not np.isnan(low):
        yield "Most rows have equally near neighbours, as on a grid, which inflates the dimension estimate."
    if high > 2 * low:
        yield "The dimension estimates differ more than twofold, as with noise or near-duplicate rows."
    if own_units and findings.data.x_test.ndim > 2 and findings.data.bounds is None:
        yield "Without --bounds, attacks may leave the range of valid pixels."
    for model in findings.accuracy["model"].unique():
        yield from _about_classifier(findings, model)


def _about_classifier(findings: Findings, model: str) -> Iterator[str]:
    rows, name = findings.accuracy[findings.accuracy["model"] == model], NAMES[model]
    clean = rows.iloc[0]
    if clean["status"] == "diverged":
        yield f"Training of {name} diverged, so it has no results."
    if clean["status"] == "collapsed":
        yield f"{_capital(name)} fits its own training rows poorly, so a better one may well exist."
    if clean["n_failed"] > 0:
        yield f"The exact radius failed on {clean['n_failed']:.0f} rows, which count as not robust."
    if clean["n_stalled"] > _MASKED_SHARE * clean["n_points"]:
        yield (
            f"Masked gradients: {name} has no gradient at {clean['n_stalled']:.0f} of "
            f"{clean['n_points']:.0f} rows, so its true robust accuracy may be far lower."
        )
    if (gap := (rows["gradient_accuracy"] - rows["accuracy"]).max()) > _MASKED_GAP:
        yield (
            f"Masked gradients: attacks without gradients cost {name} up to {100 * gap:.1f} points more than "
            "gradient attacks did, so its true robust accuracy may be lower still."
        )
    if model != GIVEN:
        return
    if findings.description.was_split:
        yield "The test rows were split off here. If your model has seen them, pass others with --test."
    baseline = findings.accuracy.loc[findings.accuracy["model"] == BASELINE, "accuracy"].iloc[0]
    if clean["accuracy"] < baseline - _FAR_BEHIND:
        yield "Your model does poorly on clean rows: check the data's scale, and the order of the classes."
    if findings.data.x_test.ndim > 2 and findings.data.x_test.max() == 255:
        yield "Your model was given pixels up to 255. If it takes them from 0 to 1, pass --divide-by 255."


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
