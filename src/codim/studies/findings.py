"""A study's measurements as tidy tables, in the user's own labels and row names."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from codim import store
from codim.analysis.measurement import Measurement
from codim.config.study import BASELINE, CONTROL, GIVEN
from codim.datasets.dataset import Dataset
from codim.datasets.description import Description, read_dataset
from codim.geometry.tangents import normal_angles
from codim.studies.comparison import Comparison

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
