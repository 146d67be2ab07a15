"""The `Classifier` of scikit-learn, XGBoost and LightGBM models, of any object with `predict`, and of functions."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.datasets.columns import Columns
from codim.errors import UserError
from codim.geometry.points import as_array, is_table
from codim.geometry.threat import Threat
from codim.models.classifier import Classifier
from codim.models.model_inputs import Inputs, is_a, kind_of, margins_of, two_columns
from codim.models.preprocessing import Unreadable
from codim.models.readings import Reading, categories_in, read
from codim.models.structure import Structure

_MOST_VALUES = 2**21  # in a batch
_SAMPLE = 64  # points on which its scores are compared with its labels
_HALVINGS = 10
_FAR_FACTORS = (-1, 30, -30, 1000, -1000)


class Estimator(Classifier):
    """With `columns`, it takes codim's features, and gives the model the user's own columns and units."""

    def __init__(self, model: Any, columns: Columns | None = None) -> None:
        super().__init__(model)
        self.columns, self.inputs = columns, Inputs(model)
        if columns is not None and columns.names is not None:
            self.inputs.places(columns.names)
        self.is_booster = self.inputs.booster is model
        if (classes := getattr(model, "classes_", None)) is not None:
            if np.ndim(classes[0]):
                raise UserError("the model predicts several labels a row. Give one that predicts a single class.")
            self.classes = np.asarray(classes)
        self._sample: Any = ()
        self._readings: dict[int, Reading] = {}

    def given(self, x: Any) -> Any:
        """What the model gets for `x` (n, ...). A table is in the user's own units already."""
        if is_table(x):
            return self.inputs.of_frame(x)
        if self.columns is None:
            return self.inputs.of_array(x)
        if self.columns.names is None:
            return self.inputs.of_array(self.columns.in_own_units(x))
        return self.inputs.of_frame(self.columns.frame(x))

    def predict(self, x: Any) -> NDArray:
        if not len(x):
            return np.empty(0, np.int64 if self.classes is None else self.classes.dtype)
        outputs = self.batched(self._outputs, x)
        is_single = outputs.shape in ((len(x),), (len(x), 1))
        if outputs.dtype.kind == "f" and np.isnan(outputs).any():
            raise ValueError("the model returned NaN scores. Give `bounds` within which it works.")
        if is_single and not self._are_probabilities(outputs):
            return outputs.reshape(len(x))
        scores = np.column_stack([1 - outputs, outputs]) if is_single else outputs
        is_known = scores.ndim == 2 and (self.classes is None or len(self.classes) == scores.shape[1])
        if scores.dtype.kind != "f" or not is_known:
            raise ValueError(f"the classifier must return one label a point, not an array of {outputs.shape}")
        return scores.argmax(1) if self.classes is None else self.classes[scores.argmax(1)]

    def _are_probabilities(self, outputs: NDArray) -> bool:
        """Whether a number for each point is the probability of class 1. One that is no label either is refused."""
        if outputs.dtype.kind != "f":
            return False
        odd = outputs != outputs.round() if self.classes is None else ~np.isin(outputs, self.classes)
        if odd.any() and not (_is_chance(outputs) and self._stays_a_probability):
            raise UserError(
                f"the model predicts {outputs[odd][0]:g}, which is no class. Give a classifier, or a function that "
                "returns labels, a score for each class, or the probability of class 1."
            )
        return self._stays_a_probability if odd.any() else vars(self).get("_stays_a_probability", False)

    @cached_property
    def _stays_a_probability(self) -> bool:
        """A logit, or a regressor's output, may lie between 0 and 1 on the data. Far from the data, it does not."""
        if kind_of(self.inputs.last):  # the known libraries' classifiers predict labels
            return False
        for factor in _FAR_FACTORS:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # it need not take such points
                if not _is_chance(self._outputs(self.given(self._sample) * factor)):
                    return False
        return True

    @property
    def has_scores(self) -> bool:  # type: ignore[override]
        """Whether it has scores that agree with its labels, on the first points that it was given and between them."""
        return (self._scorer if len(self._sample) else next(iter(self._scorers()), None)) is not None

    def scores(self, x: Any) -> Tensor:
        self.remember(x)
        if self._scorer is None:
            return super().scores(x)
        return torch.from_numpy(self.batched(self._scorer, x))

    def structure(self, x: Any) -> Structure:
        self.remember(x)
        try:
            return Structure(self.reading(x).kind)
        except Unreadable:
            return Structure("opaque")

    def reading(self, x: Any) -> Reading:
        """Its parts, for points like `x` (n, ...). Raises `Unreadable`, with the reason, if it is opaque."""
        if (width := int(np.prod(x.shape[1:]))) not in self._readings:
            self._readings[width] = read(self.inputs, self.columns, width)
        return self._readings[width]

    def rounds_to_float32(self, x: NDArray) -> bool:
        """Whether any value of the points `x` (n, ...) is held in float32 on its way to the last step."""
        given = self.given(x[:1])
        stages: list[Any] = [x, given, self.inputs.transformed(given)]
        return any(np.float32 in (list(each.dtypes) if is_table(each) else [each.dtype]) for each in stages)

    def categories(self, x: Any) -> NDArray[np.bool_]:
        """Marks the features (d,) of points like `x` (n, ...) that hold numbers, which it takes as categories."""
        return categories_in(self.inputs, self.columns, int(np.prod(x.shape[1:])))

    def limited(self, threat: Threat, x: Any) -> Threat:
        """`threat`, with those features fixed. A number between two categories is no input of the model."""
        fixed = self.categories(x) | (False if threat.fixed is None else threat.fixed)
        return replace(threat, fixed=fixed) if fixed.any() else threat

    def named(self, features: NDArray[np.bool_]) -> str:
        """The marked `features` (d,), for a message."""
        if self.columns is None or self.columns.names is None:
            return f"the features {np.flatnonzero(features).tolist()}"
        return f"the columns {[name for name, place in self.columns.features().items() if features[place].any()]}"

    def remember(self, x: Any) -> None:
        """Keep some points to check the model's scores on."""
        if len(self._sample) < min(len(x), _SAMPLE):
            rows = np.linspace(0, len(x) - 1, min(len(x), _SAMPLE)).astype(int)
            self._sample = x.iloc[rows] if is_table(x) else as_array(x)[rows]

    def batched(self, ask: Callable[[Any], NDArray], x: Any) -> NDArray:
        """The answers of `ask`, which takes what the model takes, for `x` (n, ...)."""
        x = x if is_table(x) else as_array(x)
        self.remember(x)
        rows, size = x.iloc if is_table(x) else x, 1 + _MOST_VALUES // max(1, int(np.prod(x.shape[1:])))
        return np.concatenate([ask(self.given(rows[first : first + size])) for first in range(0, len(x), size)])

    def _outputs(self, given: Any) -> NDArray:
        if self.is_booster:
            return self._margins(given)
        return np.atleast_1d(as_array(getattr(self.model, "predict", self.model)(given)))

    def _margins(self, given: Any) -> NDArray:
        self._check_objective()
        return margins_of(self.inputs.last, self.inputs.transformed(given))

    def _check_objective(self) -> None:
        if self.is_booster and not self._objective.startswith(("binary", "multi", "reg:logistic", "cross_entropy")):
            raise UserError(
                f"the booster's objective is {self._objective!r}, so it is no classifier. "
                "Give a function that turns its output into labels."
            )

    @cached_property
    def _objective(self) -> str:
        if is_a(self.model, "xgboost", "Booster"):
            return str(json.loads(self.model.save_config())["learner"]["objective"]["name"])
        return str(self.model.dump_model(num_iteration=1).get("objective", "custom"))

    def _scorers(self) -> list[Callable[[Any], NDArray]]:
        """The ways to scores that the model may have, the most precise first."""
        model = self.model
        scorers: list[Callable[[Any], NDArray]] = []
        if self.inputs.booster is not None:
            scorers.append(self._margins)
        if hasattr(model, "decision_function"):
            scorers.append(lambda given: two_columns(model.decision_function(given)))
        if hasattr(model, "predict_proba"):
            scorers.append(lambda given: _logarithms(model.predict_proba(given)))
        if not scorers and len(self._sample) and self.batched(self._outputs, self._sample).size > len(self._sample):
            scorers.append(lambda given: _as_logits(self._outputs(given)))
        if not scorers and len(self._sample) and self._are_probabilities(self.batched(self._outputs, self._sample)):
            scorers.append(lambda given: _logarithms(self._outputs(given)))
        return scorers

    @cached_property
    def _scorer(self) -> Callable[[Any], NDArray] | None:
        if not (scorers := self._scorers()):
            return None
        points = self._sample if is_table(self._sample) else self.near_boundary(self._sample)
        labels = self.predict(points)
        for scorer in scorers:
            try:
                scores = self.batched(scorer, points)
            except TypeError, AttributeError, NotImplementedError:  # a wrapper's method need not be usable
                continue
            classes = np.arange(scores.shape[1]) if self.classes is None else self.classes
            own = labels[:, None] == classes
            if scores.shape == own.shape and (np.where(own, scores, -np.inf).max(1) >= scores.max(1) - 1e-6).all():
                return scorer
        return None

    def near_boundary(self, x: NDArray) -> NDArray:
        """`x`, and points on both sides of the boundary between its rows. Thresholds and votes show only there."""
        labels, x = self.predict(x), x.astype(np.result_type(x, np.float32))
        partners = (labels[:, None] != labels).argmax(1)
        if not (crossing := labels != labels[partners]).any():
            return x
        inner, outer, labels = x[crossing], x[partners[crossing]], labels[crossing]
        # A column of whole numbers may hold an encoder's categories, which have nothing between them.
        outer = np.where((x == x.round()).all(0), inner, outer)
        if self.columns is not None:
            own = self.columns.in_own_units(x)
            outer = np.where(np.isclose(own, own.round(), rtol=1e-6, atol=1e-4).all(0), inner, outer)
        for _ in range(_HALVINGS):
            middle = (inner + outer) / 2
            same = self.predict(middle) == labels
            inner[same], outer[~same] = middle[same], middle[~same]
        return np.concatenate([x, inner, outer])


def _is_chance(values: NDArray) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _logarithms(probabilities: Any) -> NDArray:
    values = np.asarray(probabilities, float).reshape(len(probabilities), -1)
    values = values if values.shape[1] > 1 else np.hstack([1 - values, values])
    return np.log(values.clip(np.finfo(float).tiny))


def _as_logits(outputs: NDArray) -> NDArray:
    are_probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=1e-4)
    return _logarithms(outputs) if are_probabilities else outputs.astype(float)
