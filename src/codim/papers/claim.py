"""What a claim is, and the one rule that gives every verdict."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import pandas as pd

from codim.analysis.intervals import Interval

Parts = dict[str, Interval]
SCALES = "smoke", "shortened", "paper"
VERDICTS = "reproduced", "partly", "inconclusive", "not reproduced", "untested"
ANSWERS = "yes", "in part", "open", "no", "untested"  # to our own checks
UNKNOWN = Interval(math.nan, math.nan, math.nan)
CLOSE = (
    "Another processor rounds differently and so trains other networks: a verdict is marked close if it would change "
    "when its intervals move by the typical difference between two runs, which we take as √2 standard errors "
    "(72% of an interval's half-width), or as a tenth of the value where one training run gives no interval."
)
_SHIFT_IN_ARMS, _SHIFT_OF_A_LONE_VALUE = math.sqrt(2) / 1.96, 0.1  # a 95% interval's arm is 1.96 standard errors


@dataclass(frozen=True)
class Claim:
    """A claim of a paper, or a check of our own, with the criterion that it is judged by.

    `measure` takes the named `tables` and gives a 95% interval of `quantity` for each part of the claim.

    A part holds if its interval lies inside `band`, fails if it lies outside, and is otherwise open.
    `aspect` is `number` for a result as the paper measured it, and `conclusion` for what the paper infers,
    put to a sound test. A `check` is a question of our own, which gets an answer and no verdict on the papers.
    `needs` is the least scale of run that the claim speaks of. `enough` takes the same tables as `measure`, and says
    whether they hold what a verdict `takes`. `caveat` says what we could not know or match, and `basis` adds to it,
    from those tables, what the intervals are over. A claim that is not about `trained` networks is the same on every
    processor, and so is never close.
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
    enough: Callable[..., bool] | None = None
    trained: bool = True
    basis: Callable[..., str] | None = None
    takes: str = ""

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
        if tested and measurable and self.enough:
            tested = bool(self.enough(*needed))
        listed = []
        for name, (value, low, high) in parts.items():
            text = f"{name}: {value:.3g}" if name else f"{value:.3g}"
            if low != high:
                text += f" [{low:.3g}, {high:.3g}]"
            listed.append(f"{text} {outcomes[name]}" if tested else text)
        verdict = verdict_of(set(outcomes.values())) if tested else "untested"
        found: dict[str, Any] = {"measured": weakest.value, "low": weakest.low, "high": weakest.high}
        found["criterion"] = self.criterion
        one_run = all("seed" not in table or table["seed"].nunique() < 2 for table in needed)
        found["close"] = tested and self.trained and self._close(parts, one_run)
        caveat = f"{self.caveat} {self.basis(*needed)}".strip() if measurable and self.basis else self.caveat
        rest = {"parts": "; ".join(listed), "caveat": caveat, "tables": " ".join(self.tables)}
        if self.aspect == "check":
            answer = ANSWERS[VERDICTS.index(verdict)]
            return {"id": self.id, "question": self.claim, **found, "answer": answer, "scale": scale, **rest}
        said = {"id": self.id, "source": self.source, "claim": self.claim, "paper": self.paper}
        return {**said, **found, "verdict": verdict, "scale": scale, "aspect": self.aspect, **rest}

    def _close(self, parts: Parts, one_run: bool) -> bool:
        """Whether the parts, each moved by up to the shift that `CLOSE` states, can give more than one verdict."""
        reachable = []
        for value, low, high in parts.values():
            ends = _SHIFT_IN_ARMS * (low - value), _SHIFT_IN_ARMS * (high - value)
            if low == high and one_run:  # among several retrainings, no width means that they all agree
                ends = -_SHIFT_OF_A_LONE_VALUE * value, _SHIFT_OF_A_LONE_VALUE * value
            shifts = [0, *(end * tenths / 10 for end in ends if math.isfinite(end) for tenths in range(1, 11))]
            reachable.append({self._outcome(Interval(value + by, low + by, high + by)) for by in shifts})
        return len({verdict_of(set(outcomes)) for outcomes in product(*reachable)}) > 1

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
    *,
    trained: bool = True,
) -> Claim:
    return Claim(name, "", question, "", quantity, band, tables, measure, "check", caveat, trained=trained)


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
