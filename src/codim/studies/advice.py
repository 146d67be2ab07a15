"""Advice on what to do next. Each piece of advice names the measurement that it follows from."""

from collections.abc import Iterator
from itertools import dropwhile

from codim.config.study import BASELINE, HARDENED
from codim.studies.findings import Findings
from codim.studies.words import format_accuracy, format_budget, format_share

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
            yield f"the search left {left:.0f} rows of {findings.phrase(model)} open: a higher --effort may close them, or --standardize if rounding is the cause."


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
