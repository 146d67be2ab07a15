"""Verdicts and measurements, put into sentences that change when they do."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

Row = Mapping[str, Any]  # of claims.csv, or of checks.csv with its answer as a `verdict`
_ANSWERS = {"holds": "yes", "fails": "no", "open": "open"}
_PART_NAMES = {
    r"^codim ": "codimension ",
    r"^(ε|n) ": r"\1 = ",
    r"^optimizer adam": "Adam",
    r"^optimizer sgd": "SGD",
    r"^(.+ layers?), (\d+) units, (\w+)": r"\1 of \2 \3 units",
    r"^(\w+) (\d+) (\w+) (inner|outer)": r"\1 with \2 units (\3, \4 sphere)",
}


class Unmeasured(Exception):
    """The table lacks a number that a sentence needs, such as that at a budget which the run left out."""


@dataclass(frozen=True)
class Statement:
    """What to say of the claim `id`: the clause `yes` if all its parts hold, and `no` if all fail.

    Its parts differ in their `setting`. `numbers` takes its row and its tables, and gives a sentence of measurements.
    """

    id: str
    yes: str
    no: str
    setting: str = "setting"
    numbers: Callable[..., str] | None = None

    def sentences(self, row: Row, tables: Sequence[pd.DataFrame]) -> list[str]:
        """For a tested claim. The first gives the verdict, and can stand alone."""
        parts: dict[str, list[str]] = {outcome: [] for outcome in _ANSWERS}
        for name, outcome in re.findall(r"(?:([^;]*): )?[^;:]* (holds|fails|open)(?:; |$)", row["parts"]):
            parts[outcome].append(_named(name))
        mixed = sum(map(bool, parts.values())) > 1
        verdict = {
            "reproduced": self.yes,
            "partly": f"whether {self.yes} depends on the {self.setting}",
            "inconclusive": f"this run leaves open whether {self.yes}",
            "not reproduced": f"in no case does this run confirm that {self.yes}" if mixed else self.no,
        }[row["verdict"]]
        said = [f"{verdict[0].upper()}{verdict[1:]}{' (a close call)' * bool(row['close'])}."]
        if mixed:
            answers = [f"{_ANSWERS[outcome]} for {listed(names)}" for outcome, names in parts.items() if names]
            said.append(f"The answer is {'; '.join(answers[:-1])}; and {answers[-1]}.")
        try:
            return [*said, self.numbers(row, *tables)] if self.numbers and pd.notna(row["measured"]) else said
        except Unmeasured:
            return said


def _named(part: str) -> str:
    for pattern, plain in _PART_NAMES.items():
        part = re.sub(pattern, plain, part)
    return part


def listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if math.isnan(share):
        raise Unmeasured
    if 0.99 < share < 1:
        return f"{math.floor(round(1000 * share, 6)) / 10:g}%" if share < 0.999 else "99.9%"
    return f"{100 * share:.1g}%" if share < 0.01 else f"{share:.0%}"


def change(first: float, last: float) -> str:
    """Such as "falls from 99% to 50%"."""
    start, end = percent(first), percent(last)
    return f"stays at {start}" if start == end else f"{'falls' if last < first else 'rises'} from {start} to {end}"
