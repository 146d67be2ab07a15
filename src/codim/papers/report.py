"""The verdicts as text: for the report, for docs/results.md and for a LaTeX paper."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from codim.papers.claim import ANSWERS, CLOSE, SCALES, VERDICTS, Claim
from codim.papers.verdicts import CLAIMS, EXPERIMENTS
from codim.plots.page import read_figure_table, render_page
from codim.provenance import recorded_in

Row = Mapping[str, Any]  # of claims.csv, or of checks.csv with its answer as a `verdict`

_INTRODUCTION = (
    "Data often lie on a surface that has far fewer dimensions than the space around it. The number of dimensions "
    "left over is the codimension. An attack moves a test point by at most a budget ε to make a classifier err, and "
    "robust accuracy is the share of test points that no such move can turn into an error. Where we call it "
    "exact, no stronger attack can lower it. For networks it is a mean over retrainings, which start from "
    "different random weights, without any whose training failed.",
    "The first paper, Khoury and Hadfield-Menell's “On the Geometry of Adversarial Examples” (arXiv 1811.00525), "
    "argues that a high codimension makes networks easy to attack. Its datasets are Circles (two concentric circles) "
    "and Planes (two parallel squares), whose classes are 2 apart, so that the best classifier is robust up to "
    "ε = 1. It compares networks with 1-NN, which gives a point the label of its nearest training point. The second "
    "paper, Gilmer et al.'s “Adversarial Spheres” (arXiv 1801.02774), argues that in many dimensions even very rare "
    "errors lie near most points. We know its numbers from a summary of it.",
)
# The claims and checks that open the page. They are the same whatever their verdicts.
HEADLINES = (
    "circles-adam-exact",
    "circles-cause",
    "planes-adam-exact",
    "planes-sound-adversary",
    "cover-helps",
    "planes-nn-exact",
    "planes-nn-staggered",
    "mnist-bim-beyond",
    "mnist-nn-better-exact",
    "spheres-relu-no-errors",
    "spheres-relu-attack",
    "spheres-errors-are-near",
)
_LEAD_FIGURES = {
    "adversaries": "Each panel shows networks on Planes that were trained against one attack, and each curve is one "
    "codimension. The best classifier would stay at 1 until the budget reaches 1.",
    "fig10": "Each curve is one codimension. The best classifier would stay at 1 until the budget reaches 1.",
}
_METHOD = (
    "A claim has one or more parts, such as one for each codimension. Each part is measured with a 95% interval, which "
    "covers both the retrainings and the sample of test points, wherever the measurement has them. It holds if the "
    "whole interval meets the claim's criterion, fails if none of it does, and is otherwise open. A value without an "
    "interval involves no sample of test points, and is the same in every retraining or was measured once.",
    "The criteria are our reading of the papers' words, and the intervals are not corrected for multiple comparisons. "
    "A verdict speaks of our settings, and the note under a claim says what the papers leave unknown.",
    f"{CLOSE} An interval over one network's test points does not show how far another network may differ, so such a "
    "verdict can change without being marked. Every run has the same test points, so a verdict whose intervals come "
    "mostly from them may be marked although it would not change.",
    "FGSM, BIM and PGD are attacks that follow the loss's gradient: in one step, in many, and in many from a random "
    "start. A claim's scale is “paper” if the run has the paper's amounts of training and testing, “shortened” if it "
    "has less, and “smoke” if it is too small or too different for any verdict.",
)
_MEANINGS = (
    "Every part holds.",
    "Some part holds, and some part fails.",
    "No part fails, and some part is open.",
    "Some part fails, and none holds.",
    "The run has too little training or too few networks for it, or left out its figures. Its numbers decide nothing.",
)
_ASPECTS = {"number": "A reported result", "conclusion": "A conclusion, put to a sound test"}
_CHECKS = "Our own checks"


def overview(folder: Path, figures: Sequence[str]) -> dict[str, Any]:
    """Plain text for a page's template, from the tables in `folder`. The page shows these `figures`."""
    tables = [read_figure_table(folder / f"{name}.pdf") for name in ("claims", "checks")]
    rows = {row["id"]: _as_verdict(row) for table in tables for row in table.to_dict("records")}
    cells = {claim.id: _cells(claim, rows[claim.id]) for claim in CLAIMS if claim.id in rows}
    groups = {name: [each for each in claims if each.aspect != "check"] for name, claims in EXPERIMENTS.items()}
    groups[_CHECKS] = [claim for claim in CLAIMS if claim.aspect == "check"]
    verdicts = {claim.id: rows[claim.id]["verdict"] if claim.id in rows else "untested" for claim in CLAIMS}
    counts = {name: Counter(verdicts[claim.id] for claim in claims) for name, claims in groups.items()}
    answers = counts.pop(_CHECKS)
    lead = next(name for name in (*_LEAD_FIGURES, *figures) if name in figures)
    return {
        "introduction": _INTRODUCTION,
        "headlines": [cells[name] for name in HEADLINES if name in cells],
        "lead": {"name": lead, "guide": _LEAD_FIGURES.get(lead, "")},
        "totals": _totals(sum(counts.values(), Counter()), answers, sum(row["close"] for row in rows.values())),
        "counts": {name: [count[verdict] for verdict in VERDICTS] for name, count in counts.items()},
        "verdicts": VERDICTS,
        "meanings": list(zip(VERDICTS, ANSWERS, _MEANINGS, strict=True)),
        "method": _METHOD,
        "untested": [
            f"{claim.claim} ({claim.source or 'Our own check'}.) {_why_untested(claim, rows.get(claim.id))}"
            for claim in CLAIMS
            if verdicts[claim.id] == "untested"
        ],
        "groups": [
            {"title": name, "own": name == _CHECKS, "rows": [cells[claim.id] for claim in judged]}
            for name, claims in groups.items()
            if (judged := [claim for claim in claims if claim.id in rows])
        ],
    }


def _as_verdict(row: Row) -> Row:
    return {**row, "verdict": VERDICTS[ANSWERS.index(row["answer"])]} if "answer" in row else row


def _totals(claims: Counter[str], answers: Counter[str], close: int) -> str:
    judged = _in_words([f"{claims[verdict]} {verdict}" for verdict in VERDICTS if claims[verdict]])
    answered = _in_words(
        [f"{answers[key]} “{word}”" for key, word in zip(VERDICTS, ANSWERS, strict=True) if answers[key]]
    )
    return (
        f"We judge {claims.total()} claims of the papers, with these verdicts: {judged}. We also ask "
        f"{answers.total()} questions of our own, which are no verdict on the papers, with these answers: {answered}. "
        f"Of all these, {close or 'none'} {'are' if close > 1 else 'is'} close enough to change on another processor."
    )


def _in_words(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def _why_untested(claim: Claim, row: Row | None) -> str:
    if row is None:
        lacking = _in_words(claim.tables)
    elif row["scale"] == "smoke":
        lacking = "the paper's settings, and more than a token amount of training and testing"
    elif SCALES.index(row["scale"]) < SCALES.index(claim.needs):
        lacking = "the paper's amounts of training and testing"
    else:
        lacking = claim.takes
    return f"This run lacks what a verdict takes: {lacking}."


def _cells(claim: Claim, row: Row) -> dict[str, Any]:
    """The text of a claim's line in a table of verdicts."""
    notes = [f"{_ASPECTS[claim.aspect]} ({claim.source}). Reported: {claim.paper}."] if claim.source else []
    if isinstance(row["caveat"], str):  # an empty one is read as NaN
        notes.append(row["caveat"])
    notes.append(_why_untested(claim, row) if row["verdict"] == "untested" else f"Scale: {row['scale']}.")
    parts = str(row["parts"]).removeprefix("'")  # the CSV guards a leading minus sign from spreadsheets
    return {
        "verdict": row["verdict"],
        "label": row.get("answer", row["verdict"]),
        "close": row["close"],
        "claim": claim.claim,
        "note": " ".join(notes),
        "figures": claim.tables,
        "criterion": row["criterion"],
        "parts": re.sub(r"nan( \[nan, nan])?(?= open|;|$)", "not measured", parts).split("; "),
    }


def reproduction_page(folder: Path, figures: list[dict[str, Any]], **page: Any) -> bytes:
    """Write the report's HTML from the figures' files in `folder`.

    Each figure has a `name`, a `title`, a `caption` and its `settings`.
    `page` has the `digest`, the `provenance`, and whether the figures show their own `footnotes`.
    """
    shown = {figure["name"]: figure | _contents(folder / f"{figure['name']}.pdf") for figure in figures}
    tables = {name: (folder / f"{name}.csv").read_bytes() for name in ("claims", "checks")}
    values = {"figures": shown, "tables": tables, **overview(folder, list(shown)), **page}
    return render_page(Path(__file__).with_suffix(".html"), **values)


def _contents(pdf: Path) -> dict[str, Any]:
    csv = pdf.with_suffix(".csv")
    return {
        "png": pdf.with_suffix(".png").read_bytes(),
        "notes": recorded_in(pdf).get("notes", []),
        "csv": csv.read_bytes(),
        "head": pd.read_csv(csv, nrows=5, dtype=str).dropna(axis=1, how="all").fillna(""),
    }


_TEXT = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"},
    **{"“": "``", "”": "''", "’": "'", "–": "--", "—": "---", "…": r"\dots{}"},
}
_MATH = {
    **{"<": "<", ">": ">", "|": "|", "−": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "±": r"\pm"},
    **{"×": r"\times", "·": r"\cdot", "→": r"\to", "∞": r"\infty", "√": r"\surd", "°": r"^\circ", "ε": r"\varepsilon"},
}
_CLAIM_WIDTHS = {"claim": 0.37, "criterion": 0.29, "measured": 0.18, "verdict": 0.16}
_CHECK_WIDTHS = {"question": 0.4, "criterion": 0.3, "measured": 0.18, "answer": 0.12}


def verdict_table(table: pd.DataFrame, comments: list[str]) -> str:
    """A `longtable` as wide as the text, from claims.csv or checks.csv. It shows each claim's weakest part."""
    shares = _CHECK_WIDTHS if "question" in table else _CLAIM_WIDTHS
    cell = r">{{\raggedright\arraybackslash}}p{{\dimexpr {}\linewidth-2\tabcolsep}}"
    rows = [
        row | {"measured": _interval_text(row["measured"], row["low"], row["high"])} for row in table.to_dict("records")
    ]
    rows = [row | {"claim": f"{row['claim']} ({row['source']})"} if "claim" in row else row for row in rows]
    outcome = list(shares)[-1]
    rows = [row | {outcome: f"{row[outcome]} (close)"} if row.get("close") else row for row in rows]
    lines = [
        *(f"% {comment}" for comment in [r"Needs \usepackage{array,booktabs,longtable}.", *comments]),
        r"{\footnotesize",
        rf"\begin{{longtable}}{{{''.join(map(cell.format, shares.values()))}}}",
        r"\toprule",
        " & ".join(map(str.title, shares)) + r" \\",
        r"\midrule\endhead",
        r"\bottomrule\endfoot",
        *(" & ".join(escape_latex(row[column]) for column in shares) + r" \\ \addlinespace" for row in rows),
        r"\end{longtable}}",
    ]
    return "\n".join([*lines, ""])


def escape_latex(text: str) -> str:
    signed = re.sub(r"(?<![\w)])-(?=\d)", "−", text)
    return "".join(_TEXT.get(character) or _as_math(character) for character in signed)


def _as_math(character: str) -> str:
    if character in _MATH:
        return f"${{{_MATH[character]}}}$"
    if script := re.search("^<(sub|super)>", unicodedata.decomposition(character)):
        return rf"\text{script[1]}script{{{escape_latex(unicodedata.normalize('NFKC', character))}}}"
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"${{\\{name if greek[1] == 'SMALL' else name.title()}}}$"
    return character


def _interval_text(value: float, low: float, high: float) -> str:
    text = "" if pd.isna(value) else f"{value:.3g}" + ("" if low == high else f" [{low:.3g}, {high:.3g}]")
    return text.replace("-inf", "−∞").replace("inf", "∞")
