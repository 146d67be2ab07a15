"""Format a study's numbers for a sentence."""

import math
from typing import Any

from codim.studies.findings import Findings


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
