"""A study's stored measurements as tidy tables, in the user's own labels and line numbers."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim import store
from codim.analysis.intervals import share_interval
from codim.datasets.intake import Description
from codim.geometry.tangents import normal_angles

GIVEN, BASELINE, CONTROL = "given", "nearest_neighbor", "random"
_ACCURACY_COLUMNS = ["model", "norm", "epsilon", "kind", "accuracy", "low", "high", "gradient_accuracy"]


class Findings:
    """`files` has the `dataset` and its `survey`, `exact`, `networks` and any `embedding…` evaluations."""

    def __init__(self, files: Mapping[str, Path], options: Mapping[str, Any]) -> None:
        self.files, self.options = files, options
        self.data = store.read_dataset(files["dataset"])
        self.description = Description.read(files["dataset"])
        self.features = self.data.x_train[0].size
        (self.survey,), (self.exact,) = (_per_point(files[name]).values() for name in ("survey", "exact"))
        self.attacked = _per_point(files["networks"])
        self.places = np.array(self.description.places, object)
        self.classes = np.array(self.description.classes, object)
        self.labels = self.classes[np.concatenate([self.data.y_train, self.data.y_test])]
        self.rows = len(self.data.y_train) + self.exact["rows"]  # of the attacked points
        self.x = self.data.x_test[self.exact["rows"]].reshape(len(self.rows), -1)

    @cached_property
    def dimension(self) -> pd.DataFrame:
        table = pd.DataFrame(self.survey["dimension"], columns=["dimension", "low", "high"])
        table.insert(0, "estimator", ["MLE", "TwoNN"])
        return table.assign(codimension=self.features - table["dimension"], n_points=self.survey["dimension_points"][0])

    @cached_property
    def tangent_dimension(self) -> int | None:
        """The MLE's, rounded, unless that leaves no normal space."""
        estimate = self.dimension["dimension"][0]
        return max(1, round(estimate)) if np.maximum(1, estimate) < self.features - 0.5 else None

    @cached_property
    def separation(self) -> pd.DataFrame:
        pairs = store.read_table(self.files["survey"])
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
    def accuracy(self) -> pd.DataFrame:
        networks, exact = (store.read_table(self.files[name]) for name in ("networks", "exact"))
        table = pd.concat([networks, exact.assign(model=BASELINE)], ignore_index=True)
        intervals = [
            share_interval(round(share * count), int(count))[1:] if count > 0 else (np.nan, np.nan)
            for share, count in zip(table["accuracy"], table["n_points"], strict=True)
        ]
        table[["low", "high"]] = intervals
        return table.reindex(columns=[*_ACCURACY_COLUMNS, "n_points", "n_stalled", "n_failed", "status", "n_open"])

    @cached_property
    def angles(self) -> pd.DataFrame:
        """The angle to the normal space of each perturbation within the budgets, and of random ones."""
        directions = np.random.default_rng(0).standard_normal(self.x.shape)
        vectors = {
            model: np.where(
                (found["distance"] <= self.accuracy["epsilon"].max())[:, None], found["witness"] - self.x, 0
            )
            for model, found in self.attacked.items()
        }
        vectors[CONTROL] = directions if self.options["norm"] == "2" else np.sign(directions)
        stack, y = np.stack(list(vectors.values())), self.data.y_test[self.exact["rows"]]
        angles = np.full(stack.shape[:2], np.nan)
        if self.tangent_dimension:
            angles = normal_angles(self.data.x_train, self.data.y_train, self.x, y, stack, self.tangent_dimension)
        tables = [
            pd.DataFrame({"model": model, "row": self.places[self.rows], "angle": values})
            for model, values in zip(vectors, angles, strict=True)
        ]
        return pd.concat(tables).dropna()

    @cached_property
    def points(self) -> pd.DataFrame:
        """Each network's result on each attacked point, most fragile first. The index counts into `x`."""
        tables = []
        for model, found in self.attacked.items():
            change = np.nan_to_num(np.abs(found["witness"] - self.x))
            most_changed = np.array(list(map(self.description.column, change.argmax(1))), object)
            table = {
                "model": model,
                "row": self.places[self.rows],
                "label": self.labels[self.rows],
                "mistaken_for": np.where(found["mistaken_for"] < 0, "", self.classes[found["mistaken_for"]]),
                "distance": found["distance"],
                "nearest_neighbor_radius": self.exact["radius"],
                # An L∞ perturbation changes nearly all columns alike.
                "most_changed": np.where(change.any(1) & (self.options["norm"] == "2"), most_changed, ""),
                "proved_distance": found["lower"],
            }
            tables.append(pd.DataFrame(table).sort_values("distance", kind="stable"))
        return pd.concat(tables)

    def fragile(self, count: int) -> pd.DataFrame:
        """Each network's correctly classified points that the least change fools."""
        fooled = self.points[self.points["distance"].between(0, np.inf, inclusive="neither")]
        return fooled.groupby("model", sort=False).head(count)

    def pictures(self, model: str, point: int) -> NDArray | None:
        """A point and its witness (2, height, width, channels) in the data's own units, for images only."""
        pair = np.stack([self.x[point], self.attacked[model]["witness"][point]])
        if self.description.spread:
            pair = pair * self.description.spread + self.description.centre
        pair = pair.reshape(2, *self.data.x_test.shape[1:])
        if pair.ndim == 3:
            return pair[..., None]
        if pair.ndim == 4 and pair.shape[1] in (1, 3):
            return np.moveaxis(pair, 1, -1)
        return pair if pair.ndim == 4 and pair.shape[-1] in (1, 3) else None

    @cached_property
    def embedding(self) -> pd.DataFrame | None:
        tables = [store.read_table(path) for name, path in self.files.items() if name.startswith("embedding")]
        return pd.concat(tables).sort_values("codim", kind="stable") if tables else None


def _per_point(path: Path) -> dict[str, dict[str, NDArray]]:
    """The arrays of each trial, by its network's name. A network that diverged has none."""
    with store.open_file(path, "evaluation") as file:
        return {group.attrs["model"]: store.read_arrays(group) for name, group in file.items() if name != "table"}
