"""The verdicts as a table for a LaTeX paper."""

import re
import unicodedata

import pandas as pd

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
