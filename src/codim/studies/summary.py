"""A study's summary: in plain words for a person, and as JSON for a program."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from codim.config.study import BASELINE
from codim.geometry.sampling_conditions import nearest_neighbor_cover
from codim.studies.advice import advice
from codim.studies.caveats import caveats
from codim.studies.findings import Findings
from codim.studies.words import (
    capitalize,
    describe_lead,
    describe_units,
    format_accuracy,
    format_budget,
    format_number,
    format_share,
    mark_kind,
)


def summary_of(findings: Findings) -> dict[str, Any]:
    """Summarize a study in what JSON can hold: a number that is missing or infinite is None."""
    data, comparison, eps = findings.data, findings.comparison, findings.comparison.telling_budget
    models = comparison.headline.set_index("model").to_dict("index")
    for model, row in models.items():
        row |= {key: comparison.facts[model].get(key) or None for key in ("trained_at", "epochs")}
    summary = {
        "norm": findings.options["norm"],
        "units": describe_units(findings),
        "epsilon": eps,
        "n_points": comparison.n_points,
        "models": models,
        "differences": comparison.differences[comparison.differences["epsilon"] == eps].to_dict("records"),
        "fail_under": comparison.requirements,
        "passed": all(each["passed"] for each in comparison.requirements),
        "data": {
            "n_train": len(data.y_train),
            "n_test": len(data.y_test),
            "features": findings.features,
            "classes": findings.description.classes,
            "intrinsic_dimension": findings.dimension["dimension"][0],
            "reach": findings.separation["reach"].iloc[0],
        },
        "comparison": list(map(capitalize, _comparison(findings))),
        "advice": list(map(capitalize, advice(findings))),
        "geometry": list(_geometry(findings)),
        "notes": [*findings.description.notes, *_model_notes(findings)],
        "warnings": list(caveats(findings)),
        "verdicts": list(_verdicts(findings)),
        "options": findings.options,
    }
    return dict(json.loads(json.dumps(summary, default=lambda value: value.item()), parse_constant=lambda _: None))


def summary_text(findings: Findings, summary: dict[str, Any]) -> str:
    rows = [["Model", "Clean", "Median radius", f"Robust at ε = {format_budget(summary['epsilon'])}"]]
    for row in findings.comparison.headline.itertuples():
        cells = (
            mark_kind(format_number(row.median_radius), row.median_kind),
            mark_kind(format_share(row.accuracy), row.kind),
        )
        rows.append([findings.name(row.model), format_share(row.clean_accuracy), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    paragraphs = [
        [f"On {summary['n_points']:,} test rows. Distances are {summary['units']}."],
        ["   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows],
        summary["comparison"],
        ["What to do:", *(f"- {line}" for line in summary["advice"])],
        [*summary["geometry"], *summary["notes"], *(f"Warning: {line}" for line in summary["warnings"])],
        summary["verdicts"],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _comparison(findings: Findings) -> Iterator[str]:
    comparison, eps = findings.comparison, findings.comparison.telling_budget
    ranked = comparison.ranking
    for model, other in zip(ranked, ranked[1:] or [BASELINE], strict=False):
        yield f"at ε = {format_budget(eps)}, {describe_lead(findings, model, other, eps)}."
    clean, robust = (comparison.at(BASELINE, at)["proved_accuracy"] for at in (0, eps))
    yield (
        f"the nearest-neighbour classifier (1-NN) gets {format_share(clean)} right, and provably keeps "
        f"{format_share(robust)} under any change of up to ε = {format_budget(eps)}."
    )


def _verdicts(findings: Findings) -> Iterator[str]:
    for each in findings.comparison.requirements:
        outcome = f"{'Passed' if each['passed'] else 'Failed'}: {findings.phrase(each['model'])}"
        required = f"at ε = {format_budget(each['epsilon'])}, where {100 * each['required']:g}% is required."
        if each["kind"] is None:
            yield f"{outcome} has no result {required}"
        elif each["verdict"] == "proved":
            yield f"{outcome} provably keeps {format_share(each['proved_accuracy'])} {required}"
        elif each["verdict"] == "refuted":
            kept = format_accuracy(each)
            yield f"{outcome} keeps {kept} {required} The errors that were found refute the requirement."
        else:
            ends = f"between {format_share(each['proved_accuracy'])} and {format_share(each['accuracy'])}"
            yield f"{outcome} keeps {ends} {required} That is neither proved nor refuted, {_why_open(findings, each)}"


def _why_open(findings: Findings, requirement: dict[str, Any]) -> str:
    if findings.comparison.facts[requirement["model"]]["method"] == "solver":
        cause, remedy = (
            "the solver left some rows open",
            "Raise --effort, or --standardize features with a large offset",
        )
    else:
        cause, remedy = "no solver reads this model", "Give a model that one reads (see docs/exact-radii.md)"
    if requirement["passed"]:
        return f"since {cause}. It passes by --accept-attacks, and a stronger attack may refute it."
    return f"since {cause}. {remedy}, or pass --accept-attacks to trust the attacks."


def _model_notes(findings: Findings) -> Iterator[str]:
    about: dict[str, list[str]] = {}
    for model, _ in findings.options["models"]:
        for note in json.loads(findings.comparison.facts[model].get("notes", "[]")):
            about.setdefault(note, []).append(findings.phrase(model))
    return (f"For {', '.join(models)}: {note}" for note, models in about.items())


def _geometry(findings: Findings) -> Iterator[str]:
    data, closest = findings.data, findings.separation.iloc[0]
    held = 0 if data.fixed is None else int(data.fixed.sum())
    yield (
        f"There are {len(data.y_train):,} training and {len(data.y_test):,} test rows, with {findings.features:,} "
        f"features{f' ({held:,} of them fixed)' if held else ''} and {len(findings.classes)} classes."
    )
    mle, two_nn = findings.dimension["dimension"]
    if math.isnan(mle):
        yield "There are too few distinct rows to estimate the intrinsic dimension."
    else:
        yield (
            f"The intrinsic dimension is about {mle:.1f} (a second estimator "
            f"{'fails here' if np.isnan(two_nn) else f'gives {two_nn:.1f}'}), so the codimension is "
            f"about {max(0, findings.features - mle):,.0f}{', fixed features included' if held else ''}."
        )
    # Two rows that differ in a fixed feature can never be moved to one point.
    limit = ""
    if not held:
        limit = f" No classifier is robust on every row at ε = {format_number(closest.reach)}, the reach, or above."
    yield (
        f"The closest classes are “{closest.class_a}” ({closest.row_a}) and “{closest.class_b}” "
        f"({closest.row_b}), {format_number(2 * closest.reach)} apart.{limit}"
    )


def sampling_condition(findings: Findings) -> str:
    """Theorem 3's verdict. The measured reach errs high and the cover low, so only a "no" is final."""
    if findings.options["norm"] != "2":
        return "Theorem 3 does not apply: it needs 1-NN to measure in the attack's norm, and 1-NN uses L2."
    if findings.data.fixed is not None and findings.data.fixed.any():
        return "Theorem 3 does not apply: it lets an attacker change every feature."
    reach, cover = findings.separation["reach"].iloc[0], findings.cover["distance"].iloc[0]
    allowed = nearest_neighbor_cover(reach, 0) if reach else 0
    condition = "Theorem 3's condition for a robust 1-NN, δ ≤ 2(reach − ε),"
    if cover >= allowed:
        return (
            f"{condition} cannot hold for any ε > 0: δ is at least {format_number(cover)}, "
            f"and twice the reach is at most {format_number(allowed)}."
        )
    return (
        f"{condition} can hold for ε up to {format_number((allowed - cover) / 2)} at most. "
        "This is no guarantee, since more test rows could only raise the measured δ and lower the reach."
    )
