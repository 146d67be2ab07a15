"""A study's measurements as curves, differences and tidy tables, in the user's own labels and row names."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from codim.analysis.curves import Curve
from codim.analysis.intervals import Interval, paired_interval, share_interval
from codim.analysis.measurement import Measurement
from codim.cache import store
from codim.certify.radius import beyond
from codim.config.study import BASELINE, CONTROL, GIVEN
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description, read_dataset
from codim.geometry.tangents import normal_angles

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


_OWN_NETWORKS = {"natural": "the naturally trained network", "robust": "the adversarially trained network"}


class Findings:
    """A study's tables, from the `results` of each of its steps by name."""

    def __init__(
        self,
        data: Dataset,
        description: Description,
        results: Mapping[str, list[Measurement]],
        options: Mapping[str, Any],
    ) -> None:
        self.data, self.description, self.options = data, description, options
        (survey,) = results["survey"]
        self.survey, self.pairs = survey.per_point, survey.table
        # Jobs give a further entry for each batch of seeds.
        embedding = [each.table for step in results if step.startswith("embedding") for each in results[step]]
        self.embedding = pd.concat(embedding).sort_values("codim", kind="stable") if embedding else None
        measured = {step.removeprefix("model "): results[step][0] for step in results if step.startswith("model ")}
        measured |= {each.table["model"].iloc[0]: each for each in results.get("networks", ())}
        measured[BASELINE] = results["exact"][0]
        self.comparison = Comparison(measured, options)
        self.model_radii = {model: self.comparison.radii[model] for model in self.comparison.models}
        self.features = data.x_train[0].size
        self.places = np.array(description.places, object)
        self.classes = np.array(description.classes, object)
        self.labels = self.classes[np.concatenate([data.y_train, data.y_test])]
        self.test_rows = measured[BASELINE].per_point["rows"]  # the attacked ones
        self.rows = len(data.y_train) + self.test_rows
        self.x = data.x_test[self.test_rows].reshape(len(self.rows), -1)

    @classmethod
    def read(cls, files: Mapping[str, Path], options: Mapping[str, Any]) -> Findings:
        """Read the cached files that `plan.page` names."""
        results = {step: read_measurements(path) for step, path in files.items() if step != "dataset"}
        return cls(read_dataset(files["dataset"]), Description.read(files["dataset"]), results, options)

    def name(self, model: str) -> str:
        """A model's name in a table or a legend."""
        return {BASELINE: "1-NN", CONTROL: "random directions"}.get(model, model)

    def phrase(self, model: str) -> str:
        """A model's name in a sentence."""
        own = {GIVEN: "your model"} if self.options["models"] else _OWN_NETWORKS
        return (own | {BASELINE: "1-NN"}).get(model, f"“{model}”")

    @cached_property
    def dimension(self) -> pd.DataFrame:
        table = pd.DataFrame(self.survey["dimension"], columns=["dimension", "low", "high"])
        table.insert(0, "estimator", ["MLE", "TwoNN"])
        return table.assign(codimension=self.features - table["dimension"], n_points=self.survey["dimension_points"][0])

    @cached_property
    def tangent_dimension(self) -> int | None:
        """The MLE's estimate, rounded, unless that leaves no normal space."""
        estimate = self.dimension["dimension"][0]
        return max(1, round(estimate)) if np.maximum(1, estimate) < self.features - 0.5 else None

    @cached_property
    def separation(self) -> pd.DataFrame:
        pairs = self.pairs
        sides = {
            f"{name}_{side}": values[pairs[f"row_{side}"]]
            for side in "ab"
            for name, values in (("class", self.labels), ("row", self.places))
        }
        return pd.DataFrame({"reach": pairs["reach"], **sides})

    @cached_property
    def duplicates(self) -> pd.DataFrame:
        rows = np.flatnonzero(self.survey["conflict"] >= 0)
        table = {"group": 1 + self.survey["conflict"][rows], "row": self.places[rows], "label": self.labels[rows]}
        return pd.DataFrame(table).sort_values("group", kind="stable")

    @cached_property
    def cover(self) -> pd.DataFrame:
        """Each test row's distance to the training rows of its class, farthest first."""
        test = slice(len(self.data.y_train), None)
        table = {"row": self.places[test], "label": self.labels[test], "distance": self.survey["cover"]}
        return pd.DataFrame(table).sort_values("distance", ascending=False, kind="stable")

    @cached_property
    def columns(self) -> pd.DataFrame:
        """Each column's share of the mean squared distance between training rows, largest first."""
        flat = self.data.x_train.reshape(-1, self.features)
        blocks = np.array_split(flat, 1 + self.features // 64, axis=1)
        variance = np.concatenate([block.var(0, dtype=float) for block in blocks])
        names = list(map(self.description.column, range(self.features)))
        table = {"column": names, "deviation": np.sqrt(variance), "share": variance / variance.sum()}
        return pd.DataFrame(table).sort_values("share", ascending=False, kind="stable")

    @cached_property
    def by_class(self) -> pd.DataFrame:
        return self.comparison.by_class(self.labels[self.rows], self.description.classes)

    @cached_property
    def suspects(self) -> pd.DataFrame:
        """The rows that lie among another class, most suspect first. The index counts through all rows."""
        rows = self.survey["suspects"]
        table = {"row": self.places[rows], "label": self.labels[rows]}
        table |= {"lies_among": self.classes[self.survey["suspected_of"]], "score": self.survey["suspicion"]}
        return pd.DataFrame(table, index=rows)

    @cached_property
    def angles(self) -> pd.DataFrame:
        """The angle to the normal space of each perturbation within the budgets, and of random ones."""
        directions = np.random.default_rng(0).standard_normal(self.x.shape)
        if self.data.fixed is not None:
            directions[:, self.data.fixed.ravel()] = 0
        vectors = {
            model: np.where((found["distance"] <= self.comparison.budgets[-1])[:, None], found["witness"] - self.x, 0)
            for model, found in self.model_radii.items()
        }
        vectors[CONTROL] = directions if self.options["norm"] == "2" else np.sign(directions)
        stack, y = np.stack(list(vectors.values())), self.data.y_test[self.test_rows]
        angles = np.full(stack.shape[:2], np.nan)
        if self.tangent_dimension:
            with threadpool_limits(1):  # each patch is too small for BLAS's threads, which would only spin
                angles = normal_angles(self.data.x_train, self.data.y_train, self.x, y, stack, self.tangent_dimension)
        tables = [
            pd.DataFrame({"model": model, "row": self.places[self.rows], "angle": values})
            for model, values in zip(vectors, angles, strict=True)
        ]
        return pd.concat(tables).dropna()

    @cached_property
    def points(self) -> pd.DataFrame:
        """Each model's result on each attacked point, most fragile first. The index counts into `x`."""
        tables = []
        for model, found in self.model_radii.items():
            change = np.nan_to_num(np.abs(found["witness"] - self.x))
            most_changed = np.array(list(map(self.description.column, change.argmax(1))), object)
            table = {
                "model": model,
                "row": self.places[self.rows],
                "label": self.labels[self.rows],
                "mistaken_for": np.char.decode(found["mistaken_for"]),
                "distance": found["distance"],
                "nearest_neighbor_radius": self.comparison.radii[BASELINE]["lower"],
                # An L∞ perturbation changes nearly all columns alike.
                "most_changed": np.where(change.any(1) & (self.options["norm"] == "2"), most_changed, ""),
                "proved_distance": found["lower"],
                "kind": np.where(found["lower"] == found["distance"], "exact", "worst_case"),
            }
            tables.append(pd.DataFrame(table).sort_values("distance", kind="stable"))
        return pd.concat(tables)

    @cached_property
    def fooled_points(self) -> pd.DataFrame:
        """The rows of `points` that were classified correctly, and then changed so that they are not."""
        return self.points[self.points["distance"].between(0, np.inf, inclusive="neither")]

    def row(self, index: int) -> NDArray:
        """The row at `index`, counting through the training rows and then the test rows."""
        count = len(self.data.y_train)
        return self.data.x_train[index] if index < count else self.data.x_test[index - count]


def read_measurements(path: Path) -> list[Measurement]:
    """Read a measurement for each classifier in an evaluation. A network that diverged has no arrays."""
    table = store.read_table(path)
    with store.open_file(path, "evaluation") as file:
        arrays = {group.attrs["model"]: store.read_arrays(group) for name, group in file.items() if name != "table"}
    return [
        Measurement(rows, arrays.get(model, {}))
        for model, rows in (table.groupby("model", sort=False) if "model" in table else [("", table)])
    ]
