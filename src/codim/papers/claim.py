"""What a claim is, and the one rule that gives every verdict."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from codim.analysis.intervals import Interval

Parts = dict[str, Interval]
# A figure's scale is one of the first three. Some claims need several networks, which no run on MNIST has.
SCALES = "smoke", "shortened", "paper", "retrained"
VERDICTS = "reproduced", "partly", "inconclusive", "not reproduced", "untested"
ANSWERS = "yes", "in part", "open", "no", "untested"  # to our own checks
UNKNOWN = Interval(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Claim:
    """`measure` takes the named `tables` and gives a 95% interval of `quantity` for each part of the claim.

    A part holds if its interval lies inside `band`, fails if it lies outside, and is otherwise open.
    `aspect` is `number` for a result as the paper measured it, and `conclusion` for what the paper infers,
    put to a sound test. A `check` is a question of our own, which gets an answer and no verdict on the papers.
    `needs` is the least scale of run that the claim speaks of. `caveat` says what we could not know or match.
    """

    id: str
    source: str
    claim: str
    paper: str
    quantity: str
    band: tuple[float, float]
    tables: tuple[str, ...]
    measure: Callable[..., Parts]
    aspect: Literal["number", "conclusion", "check"] = "number"
    caveat: str = ""
    needs: str = "shortened"

    @property
    def criterion(self) -> str:
        low, high = self.band
        limits = f"above {low:g}" if high == math.inf else f"below {high:g}"
        return f"{self.quantity}: " + (f"from {low:g} to {high:g}" if math.isfinite(high - low) else limits)

    def judge(self, tables: Mapping[str, pd.DataFrame], scale: str) -> dict[str, Any]:
        """The table's row. It shows the part that supports the claim least; `parts` lists them all."""
        needed = [tables[name] for name in self.tables]
        # A table of diverged runs alone lacks the measured columns.
        measurable = not any("status" in table and (table["status"] == "diverged").all() for table in needed)
        parts = (self.measure(*needed) if measurable else None) or {"": UNKNOWN}
        weakest = min(parts.values(), key=self._slack)
        outcomes = {name: self._outcome(interval) for name, interval in parts.items()}
        tested = SCALES.index(scale) >= SCALES.index(self.needs)
        listed = [
            f"{name + ': ' if name else ''}{value:.3g}"
            + ("" if low == high else f" [{low:.3g}, {high:.3g}]")
            + (f" {outcomes[name]}" if tested else "")
            for name, (value, low, high) in parts.items()
        ]
        verdict = verdict_of(set(outcomes.values())) if tested else "untested"
        found = {"measured": weakest.value, "low": weakest.low, "high": weakest.high, "criterion": self.criterion}
        rest = {"parts": "; ".join(listed), "caveat": self.caveat, "tables": " ".join(self.tables)}
        if self.aspect == "check":
            answer = ANSWERS[VERDICTS.index(verdict)]
            return {"id": self.id, "question": self.claim, **found, "answer": answer, "scale": scale, **rest}
        said = {"id": self.id, "source": self.source, "claim": self.claim, "paper": self.paper}
        return {**said, **found, "verdict": verdict, "scale": scale, "aspect": self.aspect, **rest}

    def _slack(self, interval: Interval) -> float:
        slack = min(interval.value - self.band[0], self.band[1] - interval.value)
        return math.inf if math.isnan(slack) else slack

    def _outcome(self, interval: Interval) -> str:
        if self.band[0] <= interval.low and interval.high <= self.band[1]:
            return "holds"
        return "fails" if interval.high < self.band[0] or interval.low > self.band[1] else "open"


def check(
    name: str,
    question: str,
    quantity: str,
    band: tuple[float, float],
    tables: tuple[str, ...],
    measure: Callable[..., Parts],
    caveat: str = "",
) -> Claim:
    return Claim(name, "", question, "", quantity, band, tables, measure, "check", caveat)


def verdict_of(outcomes: set[str]) -> str:
    if "fails" in outcomes:
        return "partly" if "holds" in outcomes else "not reproduced"
    return "inconclusive" if "open" in outcomes else "reproduced"


def above(threshold: float) -> tuple[float, float]:
    return threshold, math.inf


def below(threshold: float) -> tuple[float, float]:
    return -math.inf, threshold


def near(value: float, tolerance: float) -> tuple[float, float]:
    return value - tolerance, value + tolerance
