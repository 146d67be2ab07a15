"""Verdicts and measurements, put into sentences that change when they do."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

Row = Mapping[str, Any]  # of claims.csv, or of checks.csv with its answer as a `verdict`
_PART_NAMES = {
    r"^codim ": "codimension ",
    r"^(ε|n) ": r"\1 = ",
    r"^optimizer adam": "Adam",
    r"^optimizer sgd": "SGD",
    r"^(.+ layers?), (\d+) units, (\w+)": r"\1 of \2 \3 units",
    r"^(\w+) (\d+) (\w+) (inner|outer)": r"the \1 network of \2 units (\3, \4 sphere)",
    r"\brelu\b": "ReLU",
    r"\(online,": "(fresh points,",
    r"\(fixed_set,": "(a fixed set of points,",
}


class Unmeasured(Exception):
    """The table lacks a number that a sentence needs, such as that at a budget which the run left out."""


@dataclass(frozen=True)
class Statement:
    """What to say of the claim `id`: the clause `yes` if all its parts hold, and `no` if all fail.

    Where they differ, each part's name follows the `preposition`. `numbers` takes the claim's row and its tables, and
    gives a sentence of measurements.
    """

    id: str
    yes: str
    no: str
    preposition: str = "at"
    numbers: Callable[..., str] | None = None

    def sentences(self, row: Row, tables: Sequence[pd.DataFrame]) -> list[str]:
        """For a tested claim. The first gives the verdict, and can stand alone."""
        clause = self._clause(row)
        said = [f"{clause[0].upper()}{clause[1:]}{' (a close call)' * bool(row['close'])}."]
        try:
            return [*said, self.numbers(row, *tables)] if self.numbers and pd.notna(row["measured"]) else said
        except Unmeasured:
            return said

    def _clause(self, row: Row) -> str:
        parts = re.findall(r"(?:([^;]*): )?[^;:]* (holds|fails|open)(?:; |$)", row["parts"])
        holds, fails, undecided = (
            listed([f"{self.preposition} {_named(name)}" for name, found in parts if found == outcome])
            for outcome in ("holds", "fails", "open")
        )
        rest = f", and this run leaves the question open {undecided}" if undecided else ""
        return {
            "reproduced": self.yes,
            "partly": f"{self.yes} {holds}, but not {fails.replace(' and ', ' or ')}{rest}",
            "inconclusive": f"{self.yes} {holds}{rest}" if holds else f"this run leaves open whether {self.yes}",
            "not reproduced": f"{self.no} {fails}{rest}" if undecided else self.no,
        }[row["verdict"]]


def _named(part: str) -> str:
    for pattern, plain in _PART_NAMES.items():
        part = re.sub(pattern, plain, part)
    return part


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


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
    if start == end:  # it may differ in between
        return f"is {start} in both cases"
    return f"{'falls' if last < first else 'rises'} from {start} to {end}"
