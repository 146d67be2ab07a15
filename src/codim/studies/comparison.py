"""Several classifiers' radii on the same rows, turned into curves and differences."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim.analysis.curves import Curve
from codim.analysis.intervals import Interval, paired_interval, share_interval
from codim.analysis.measurement import Measurement
from codim.certify.radius import beyond
from codim.config.study import BASELINE

_MOST_BUDGETS, _WIDEST_LINEAR, _MOST_DECADES, _HAIRLINE_GAP = 24, 10, 7, 100
_TELLING_GAPS = 0.02, 0.4  # so that no one pair, level or far apart, decides the headline's budget
_MANTISSAS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)


def hairline(radii: NDArray) -> NDArray[np.bool_]:
    """Mark the radii that lie a hundredfold gap below the rest, as those of rows on a tree's thresholds do."""
    found = np.sort(radii[(radii > 0) & np.isfinite(radii)])
    lower = found[: len(found) - max(1, len(found) // 10) + 1]  # a few far rows are not the rest
    below_a_gap = lower[:-1][lower[1:] > _HAIRLINE_GAP * lower[:-1]]
    return (radii > 0) & (radii <= below_a_gap.max(initial=0))


def budgets_following(radii: Sequence[NDArray]) -> tuple[list[float], bool]:
    """Round budgets over which every classifier falls to its least accuracy, and whether they rise by factors."""
    usable = [each[(each > 0) & np.isfinite(each) & ~hairline(each)] for each in radii]
    found = [each for each in usable if len(each)]
    if not found:
        return [1.0], False
    top = max(each.max() for each in found)
    if top <= _WIDEST_LINEAR * min(map(np.median, found)):
        unit = 10.0 ** math.floor(math.log10(top / _MOST_BUDGETS))
        step = next(unit * each for each in (1, 2, 2.5, 5, 10) if unit * each * _MOST_BUDGETS >= top)
        return [float(f"{step * count:.4g}") for count in range(1, math.ceil(top / step) + 1)], False
    least = max(min(np.quantile(each, 0.05) for each in found), top / 10**_MOST_DECADES)
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(top)) + 1)
    for mantissas in _MANTISSAS:
        grid = np.array([float(f"{mantissa}e{power}") for power in powers for mantissa in mantissas])
        grid = grid[np.searchsorted(grid, least, "right") - 1 : np.searchsorted(grid, top) + 1]
        if len(grid) <= _MOST_BUDGETS:
            break
    return grid.tolist(), True


class Comparison:
    """The classifiers' radii side by side. `measured` has none for a network whose training diverged."""

    def __init__(self, measured: Mapping[str, Measurement], options: Mapping[str, Any]) -> None:
        self.options = options
        self.facts = {name: each.table.iloc[0].dropna().to_dict() for name, each in measured.items()}
        self.radii = {name: each.per_point for name, each in measured.items() if each.per_point}
        self.models = [name for name in self.radii if name != BASELINE]
        self.n_points = len(self.radii[BASELINE]["correct"])
        chosen, self.logarithmic = options["budgets"], False
        if not chosen:
            chosen, self.logarithmic = budgets_following([each["distance"] for each in self.radii.values()])
        trained_at = [facts.get("trained_at", 0) for facts in self.facts.values()]
        self.budgets = sorted({0.0, *chosen, *trained_at, *(eps for eps, _ in options["fail_under"])})

    def survives(self, model: str, budgets: list[float], end: str = "distance") -> NDArray[np.bool_]:
        """Which rows stay right, as (budgets, n). With no change that is the classifier's own answer, even at a tie."""
        found = self.radii[model]
        return found["correct"] & (beyond(found[end], budgets) | (np.array(budgets) == 0)[:, None])

    def curve(self, model: str, budgets: list[float]) -> pd.DataFrame:
        """`accuracy` counts the rows that nothing fooled, and `proved_accuracy` those that nothing can."""
        return pd.DataFrame(self._shares(model, budgets, slice(None)))

    def _shares(self, model: str, budgets: list[float], rows: Any) -> dict[str, Any]:
        curve = Curve(*(self.survives(model, budgets, end)[:, rows] for end in ("lower", "distance")))
        n_open, count = curve.open.sum(1), curve.open.shape[1]
        accuracy, low, high = np.transpose([share_interval(kept, count) for kept in curve.unfooled.sum(1)])
        table = {"model": model, "norm": self.options["norm"], "epsilon": budgets}
        table |= {"kind": np.where(n_open, "worst_case", "exact"), "accuracy": accuracy, "low": low, "high": high}
        return table | {"proved_accuracy": curve.proved.mean(1), "n_points": count, "n_open": n_open}

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        tables = []
        for model, facts in self.facts.items():
            table = self.curve(model, self.budgets) if model in self.radii else pd.DataFrame({"model": [model]})
            by_gradients = "gradient_distance" in self.radii.get(model, ())
            more = {
                "gradient_accuracy": self.survives(model, self.budgets, "gradient_distance").mean(1)
                if by_gradients
                else np.nan,
                **{key: facts.get(key, np.nan) for key in ("n_stalled", "n_failed")},
            }
            tables.append(table.assign(**more, status=facts.get("status", "ok")))
        return pd.concat(tables, ignore_index=True)[tables[-1].columns]

    def at(self, model: str, eps: float) -> pd.Series:
        return self.accuracy[(self.accuracy["model"] == model) & (self.accuracy["epsilon"] == eps)].iloc[0]

    @cached_property
    def telling_budget(self) -> float:
        """The budget at which the models differ most, of those that cost one of them a quarter of its accuracy."""
        curves = {model: self.survives(model, self.budgets).mean(1) for model in self.radii}
        best = max((curves[model][0] for model in self.models), default=0)
        # A model that fails on clean rows is far from the others at every budget, and so says nothing of where to look.
        shares = np.array([curves[model] for model in self.models if curves[model][0] >= best / 2])
        if len(shares) < 2 or np.ptp(shares, axis=0).max() <= _TELLING_GAPS[0]:
            shares = np.array([*shares, curves[BASELINE]])
        gaps = np.reshape([np.abs(first - second) for first, second in combinations(shares, 2)], (-1, shares.shape[1]))
        parted = np.log(gaps.clip(*_TELLING_GAPS)).sum(0)  # the product favours parting every pair
        costs_a_quarter = (shares < 0.75 * shares[:, :1]).any(0)
        near_halfway = -np.abs(shares[0] - shares[0, 0] / 2)
        merits = np.array([near_halfway, gaps.sum(0), parted, costs_a_quarter])  # the last one counts most
        best_above_zero = np.lexsort(merits[:, 1:])[-1]
        return self.budgets[1 + best_above_zero]

    @cached_property
    def ranking(self) -> list[str]:
        """The models, from the most robust at the telling budget to the least."""
        return sorted(self.models, key=lambda model: -self.at(model, self.telling_budget)["accuracy"])

    @cached_property
    def headline(self) -> pd.DataFrame:
        """A row for each classifier. A misclassified row's radius is 0, so half of all rows survive the median."""
        rows = []
        for model, found in self.radii.items():
            proved, median = (float(np.median(found[end])) for end in ("lower", "distance"))
            row = {"model": model, "clean_accuracy": found["correct"].mean(), "median_radius": median}
            row |= {"median_kind": "exact" if proved == median else "worst_case", "proved_median_radius": proved}
            row |= self.at(model, self.telling_budget)["epsilon":"proved_accuracy"].to_dict()
            rows.append(row | {"method": self.facts[model]["method"]})
        return pd.DataFrame(rows)

    def lead(self, model: str, other: str, eps: float) -> Interval:
        return paired_interval(*(self.survives(each, [eps])[0] for each in (model, other)))

    def proved_lead(self, model: str, other: str, eps: float) -> Interval:
        """The least that the lead can be, whatever a stronger attack finds."""
        return paired_interval(self.survives(model, [eps], "lower")[0], self.survives(other, [eps])[0])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each pair's difference in `accuracy`, with an interval that pairs their results row by row."""
        exact = self.accuracy.set_index(["model", "epsilon"])["kind"].eq("exact").to_dict()
        rows = [
            (model, other, eps, "exact" if exact[model, eps] and exact[other, eps] else "worst_case", *lead)
            for model, other in combinations(self.radii, 2)
            for eps in self.budgets
            for lead in [self.lead(model, other, eps)]
        ]
        return pd.DataFrame(rows, columns=["model", "other", "epsilon", "kind", "difference", "low", "high"])

    def by_class(self, labels: NDArray, classes: Sequence[str]) -> pd.DataFrame:
        """Each class's clean accuracy, median radius and robust accuracy at the telling budget."""
        rows = []
        for label in (each for each in classes if each in labels):
            for model, found in self.radii.items():
                members = labels == label
                shares = self._shares(model, [self.telling_budget], members)
                row = {name: np.asarray(value).item() for name, value in shares.items()}
                proved, median = (np.median(found[end][members]) for end in ("lower", "distance"))
                row |= {"clean_accuracy": found["correct"][members].mean(), "median_radius": median}
                rows.append({"label": label, **row, "median_kind": "exact" if proved == median else "worst_case"})
        return pd.DataFrame(rows)

    @cached_property
    def requirements(self) -> list[dict[str, Any]]:
        """The verdicts of `fail_under` on every classifier but 1-NN. One whose training diverged never passes."""
        rows = []
        for eps, required in self.options["fail_under"]:
            for model in (name for name in self.facts if name != BASELINE):
                found: dict[str, Any] = {"kind": None, "accuracy": np.nan, "proved_accuracy": np.nan}
                if model in self.radii:
                    found = self.at(model, eps)[list(found)].to_dict()
                if found["proved_accuracy"] >= required:
                    verdict, passed = "proved", True
                elif found["accuracy"] < required:
                    verdict, passed = "refuted", False
                else:
                    verdict, passed = "open", self.options["accept_attacks"] and model in self.radii
                row = {"model": model, "epsilon": eps, "required": required, **found}
                rows.append(row | {"verdict": verdict, "passed": passed})
        return rows
