"""A study's summary, advice and warnings: in plain words for a person, and as JSON for a program."""

import json
import math
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

import numpy as np

from codim.config.study import BASELINE, HARDENED
from codim.geometry.sampling_conditions import nearest_neighbor_cover
from codim.studies.findings import Findings, hairline


def format_number(value: float) -> str:
    if math.isnan(value):
        return "–"
    return "∞" if math.isinf(value) else f"{float(f'{value:.3g}'):g}"


def format_budget(eps: float) -> str:
    """Format a budget. A number of 8-bit levels that is no short decimal reads as it was typed, such as 8/255."""
    levels = round(eps * 255)
    return f"{levels}/255" if levels / 255 == eps != float(f"{eps:g}") else f"{eps:g}"


def format_share(value: float) -> str:
    return f"{value:.1%}"


def mark_kind(text: str, kind: str) -> str:
    if text == "∞":
        return "∞ (exact)" if kind == "exact" else "no error found"
    return f"{text} (exact)" if kind == "exact" else f"≤ {text} (bound)"


def format_accuracy(row: Any) -> str:
    """A row's robust accuracy, within a sentence."""
    return f"{'exactly' if row['kind'] == 'exact' else 'at most'} {format_share(row['accuracy'])}"


def capitalize(text: str) -> str:
    return text[0].upper() + text[1:]


def describe_units(findings: Findings) -> str:
    options = findings.options
    scale = "pixel values from 0 to 1" if findings.description.from_images else "the data's own units"
    if options["divide_by"] != 1:
        scale += f" divided by {options['divide_by']:g}"
    norm = "L2" if options["norm"] == "2" else "L∞"
    return f"{norm}, in {'standard deviations' if options['standardize'] else scale}"


def describe_lead(findings: Findings, model: str, other: str, eps: float) -> str:
    """Say how far one model is ahead of the other, and which way that may err."""
    comparison = findings.comparison
    if comparison.lead(model, other, eps).value < 0:
        model, other = other, model
    gap, low, high = (100 * each for each in comparison.lead(model, other, eps))
    exact = tuple(comparison.at(each, eps)["kind"] == "exact" for each in (model, other))
    bound = {(True, True): "exactly ", (True, False): "at least ", (False, True): "at most "}.get(exact, "")
    return (
        f"{findings.phrase(model)} keeps {bound}{gap:.1f} points more than {findings.phrase(other)}"
        f"{'' if bound else ' under our attacks'} (95% interval over rows: {low:.1f} to {high:.1f})"
    )


_WORTH_SAYING, _FAR_BEHIND, _CLEARLY_ASTRAY, _OVERLAPPING = 0.05, 0.2, 0.15, 0.05


def advice(findings: Findings) -> Iterator[str]:
    given = [model for model, _ in findings.options["models"]]
    yield from _choice(findings)
    for model in given:
        yield from _about_model(findings, model)
    if not given:
        yield "these two networks only show what the data allows. To judge a model of your own, pass it with --model."
    yield from _weakest_class(findings)
    count = int((findings.suspects["score"] > _CLEARLY_ASTRAY).sum())
    if count > _OVERLAPPING * len(findings.labels):
        yield _overlap(findings, count)
    elif count:
        first = findings.suspects.iloc[0]
        yield (
            f"check the labels in suspects.csv: {count:,} {'row lies' if count == 1 else 'rows lie'} much nearer to "
            f"another class than to {'its' if count == 1 else 'their'} own. The first is {first['row']}, which is "
            f"labelled “{first['label']}” and lies among “{first['lies_among']}”."
        )
    for model in findings.comparison.models:
        left = findings.comparison.at(model, findings.comparison.telling_budget)["n_open"]
        if left and findings.comparison.facts[model]["method"] == "solver":
            remedy = "a higher --effort may close them, or --standardize if their features have a large offset"
            yield f"the search left {left:.0f} rows of {findings.phrase(model)} open: {remedy}."


def _overlap(findings: Findings, count: int) -> str:
    """Explain many suspect rows. If a model parts the classes well, the fault lies with the distance."""
    astray = f"{count:,} of {len(findings.labels):,} rows lie much nearer to another class than to their own"
    best = findings.comparison.headline.sort_values("clean_accuracy", kind="stable").iloc[-1]
    if 1 - best["clean_accuracy"] < count / len(findings.labels) / 2:
        return (
            f"{astray}, yet {findings.phrase(best['model'])} gets {format_share(best['clean_accuracy'])} right. "
            "So these distances suit the data poorly, and suspects.csv may list many right labels."
        )
    return (
        f"the classes overlap: {astray} (see suspects.csv). "
        "Look for features that part the classes better, or for noise in the labels."
    )


def _choice(findings: Findings) -> Iterator[str]:
    comparison, eps = findings.comparison, findings.comparison.telling_budget
    ranked = comparison.ranking
    # A model that hardly looks at its input is hard to fool, and still no choice.
    clean = {model: comparison.at(model, 0)["accuracy"] for model in ranked}
    ranked = list(dropwhile(lambda model: clean[model] < max(clean.values()) - _FAR_BEHIND, ranked))
    if len(ranked) < 2:
        return
    best, second = map(findings.phrase, ranked[:2])
    if comparison.lead(ranked[0], ranked[1], eps).low <= 0:
        more = " Raise --points to judge more." if comparison.n_points < len(findings.data.y_test) else ""
        yield f"at ε = {format_budget(eps)}, {comparison.n_points:,} rows cannot tell {best} from {second}.{more}"
        return
    proved = comparison.proved_lead(ranked[0], ranked[1], eps).value > 0
    doubt = "" if proved else " Its robust accuracy is an upper bound, so a stronger attack could change the order."
    cost = _clean_cost(comparison.lead(ranked[0], ranked[1], 0).value)
    yield f"against changes of up to ε = {format_budget(eps)}, choose {best} over {second}, {cost}.{doubt}"


def _about_model(findings: Findings, model: str) -> Iterator[str]:
    comparison, name, hardened = findings.comparison, findings.phrase(model), HARDENED.format(model)
    clean, baseline = (comparison.at(each, 0)["accuracy"] for each in (model, BASELINE))
    if clean < baseline - _FAR_BEHIND:
        yield (
            f"{name} gets only {format_share(clean)} of the clean rows right, where 1-NN gets "
            f"{format_share(baseline)}. Check its weights, the data's scale and the order of the classes before its "
            "robustness."
        )
    if "weights" in comparison.radii.get(hardened, ()):
        eps = comparison.facts[hardened]["trained_at"]
        before, after = (format_accuracy(comparison.at(each, eps)) for each in (model, hardened))
        gained = comparison.lead(hardened, model, eps).low > 0
        yield (
            f"hardening at ε = {format_budget(eps)} took {name} from {before} to {after} at that budget, "
            f"{_clean_cost(comparison.lead(hardened, model, 0).value)}. "
            + (
                f"Load its weights from networks/{hardened}.pt."
                if gained
                else "That is no clear gain: try another --harden-eps, or more --harden-epochs."
            )
        )
    elif clean >= baseline - _FAR_BEHIND:
        yield _room(findings, model)


def _room(findings: Findings, model: str) -> str:
    """Say whether the data allows a more robust model: it does if 1-NN or another model is provably ahead."""
    comparison, name = findings.comparison, findings.phrase(model)
    trainable = comparison.facts[model]["trainable"]
    for other in (BASELINE, *comparison.models):
        leads = {eps: comparison.proved_lead(other, model, eps) for eps in comparison.budgets[1:]}
        eps = max(leads, key=lambda each: leads[each].value)
        if leads[eps].value >= _WORTH_SAYING and leads[eps].low > 0:
            exact = all(comparison.at(each, eps)["kind"] == "exact" for each in (model, other))
            remedy = "--harden" if trainable else "a smoother model, or a torch network with --harden"
            return (
                f"{findings.phrase(other)} keeps {'' if exact else 'at least '}{100 * leads[eps].value:.0f} points "
                f"more than {name} at ε = {format_budget(eps)}, so the data allows better: try {remedy}."
            )
    more = " --harden may still find some." if trainable else ""
    return f"at these budgets, no classifier here is provably well ahead of {name}, or shows room to improve it.{more}"


def _weakest_class(findings: Findings) -> Iterator[str]:
    """Name the most robust model's weakest class, if that is behind by more than its interval."""
    comparison, eps = findings.comparison, findings.comparison.telling_budget
    for model in comparison.ranking[:1]:
        classes, overall = findings.by_class[findings.by_class["model"] == model], comparison.at(model, eps)
        weakest = classes.loc[classes["high"].idxmin()]
        if weakest["high"] < overall["accuracy"]:
            yield (
                f"look at the class “{weakest['label']}” first: at ε = {format_budget(eps)}, {findings.phrase(model)} "
                f"keeps {format_accuracy(weakest)} of it, and {format_accuracy(overall)} of all rows."
            )


def _clean_cost(gain: float) -> str:
    return f"at a cost of {-100 * gain:.1f} points of clean accuracy" if gain < 0 else "at no cost in clean accuracy"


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
