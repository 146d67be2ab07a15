"""Warnings about what may make a study's numbers mislead."""

from collections.abc import Iterator

import numpy as np

from codim.config.study import BASELINE
from codim.studies.comparison import hairline
from codim.studies.findings import Findings
from codim.studies.words import capitalize, format_number

_MASKED_GAP, _MASKED_SHARE, _HAIRLINE_SHARE = 0.02, 0.01, 0.02


def caveats(findings: Findings) -> Iterator[str]:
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
    if findings.options["models"] and findings.description.was_split:
        yield "The test rows were split off here. If a model has seen them in training, pass others with --test."
    if findings.options["models"] and findings.data.x_test.ndim > 2 and findings.data.x_test.max() == 255:
        yield "The models were given pixels up to 255. If they take them from 0 to 1, pass --divide-by 255."
    for model in findings.comparison.facts:
        yield from map(capitalize, _about_classifier(findings, model))


def _about_classifier(findings: Findings, model: str) -> Iterator[str]:
    facts, name, table = findings.comparison.facts[model], findings.phrase(model), findings.comparison.accuracy
    rows = table[table["model"] == model]
    if facts.get("status") == "diverged":
        yield f"training of {name} diverged, so it has no results."
    if facts.get("status") == "collapsed":
        yield f"{name} fits its own training rows poorly, so a better one may well exist."
    if facts.get("n_failed"):
        effect = "stay open" if model == BASELINE else "were left to the attacks"
        yield f"the solver for {name} failed on {facts['n_failed']:.0f} rows, which {effect}."
    radii = findings.comparison.radii.get(model, {}).get("distance", np.empty(0))
    if (tiny := radii[hairline(radii)]).size > max(1, _HAIRLINE_SHARE * len(radii)):
        yield (
            f"a change of only {format_number(tiny.max())} fools {name} on {len(tiny):,} of {len(radii):,} rows, "
            "far less than the others take. Boosted trees often split on the very values that rows have."
        )
    if facts.get("n_stalled", 0) > _MASKED_SHARE * facts.get("n_points", 0):
        yield (
            f"masked gradients: {name} has no gradient at {facts['n_stalled']:.0f} of "
            f"{facts['n_points']:.0f} rows, so its true robust accuracy may be far lower."
        )
    elif (gap := (rows["gradient_accuracy"] - rows["accuracy"]).max()) > _MASKED_GAP:
        yield (
            f"masked gradients: attacks without gradients cost {name} up to {100 * gap:.1f} points more than "
            "gradient attacks did, so its true robust accuracy may be lower still."
        )
