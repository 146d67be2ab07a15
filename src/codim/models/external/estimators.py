"""The `Classifier` of scikit-learn, XGBoost and LightGBM models, of any object with `predict`, and of functions."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from codim.datasets.dataset import Columns
from codim.errors import UserError
from codim.geometry.threat import Threat
from codim.models.classifier import Classifier
from codim.models.external.inputs import (
    FrameCodec,
    Inputs,
    Slopes,
    Unreadable,
    categorical_inputs,
    is_a,
    kind_of,
    margins_of,
)
from codim.models.external.trees import Ensemble, as_floats, lightgbm_trees, scikit_learn_trees, xgboost_trees
from codim.models.outputs import ScoreKind, far_scores, logits_of, score_kind
from codim.models.structure import Affine, Structure
from codim.points import as_array, as_points, is_table

_LINEAR = {"LinearSVC", "SGDClassifier", "Perceptron", "PassiveAggressiveClassifier", "LinearDiscriminantAnalysis"} | {
    name + search for name in ("LogisticRegression", "RidgeClassifier") for search in ("", "CV")
}


@dataclass(frozen=True)
class EstimatorParts:
    """An estimator's `last` step, its `trees` if any, and the `slopes` from codim's features to its columns."""

    slopes: Slopes
    last: Any
    trees: Ensemble | None

    @property
    def kind(self) -> Literal["linear", "shallow", "trees"]:
        return "trees" if self.trees else "shallow" if _is_shallow(self.last) else "linear"

    def dense_layers(self) -> list[tuple[NDArray, NDArray]]:
        """The weights (outputs, inputs) and biases (outputs,) of a last step without trees, in its own precision."""
        if _is_shallow(self.last):
            return [(weight.T, bias) for weight, bias in zip(self.last.coefs_, self.last.intercepts_, strict=True)]
        weight = np.atleast_2d(self.last.coef_.toarray() if sparse.issparse(self.last.coef_) else self.last.coef_)
        return [(weight, np.broadcast_to(self.last.intercept_, len(weight)))]


def decompose(inputs: Inputs, columns: Columns | None, width: int) -> EstimatorParts:
    """Take a model of `width` features apart. Raise `Unreadable` unless the arithmetic of every step is known."""
    last = inputs.last
    if not (kind := kind_of(last)):
        raise Unreadable(f"codim does not know what a {type(last).__name__} computes")
    slopes = _into_model(inputs, columns or Columns(), width).through(inputs.front)
    if inputs.booster is None:
        trees = scikit_learn_trees(last)
    elif is_a(inputs.booster, "xgboost", "Booster"):
        trees = xgboost_trees(inputs, abs(slopes.matrix) @ ~slopes.held > 0)
    else:
        trees = lightgbm_trees(inputs)
    # With more classes, a support vector machine votes among pairs.
    by_kernel = kind in ("SVC", "NuSVC") and last.kernel == "linear" and len(last.classes_) == 2
    if not (trees or by_kernel or kind in _LINEAR or _is_shallow(last)):
        raise Unreadable(f"its {kind} is neither linear, nor one hidden ReLU layer, nor made of trees")
    if trees:
        coded = np.isin(np.arange(slopes.matrix.shape[0]), [*trees.coded, *inputs.categorical()])
        slopes = Slopes(slopes.matrix, slopes.held | slopes.sources(coded))
    return EstimatorParts(slopes, last, trees)


def categories_in(inputs: Inputs, columns: Columns | None, width: int) -> NDArray[np.bool_]:
    """Marks the features (d,) of numbers that the model takes as categories, even if it is opaque."""
    if not (inputs.front or inputs.categorical()):
        return np.zeros(width, bool)
    slopes = _into_model(inputs, columns or Columns(), width)
    return categorical_inputs(slopes, inputs.front, inputs.categorical()) & ~slopes.held


def _is_shallow(model: Any) -> bool:
    """Whether `model` has one hidden ReLU layer and one label a row, which several logistic outputs do not give."""
    is_one_layer = kind_of(model) == "MLPClassifier" and model.activation == "relu" and len(model.coefs_) == 2
    return is_one_layer and (model.out_activation_ == "softmax" or model.n_outputs_ == 1)


def _into_model(inputs: Inputs, columns: Columns, width: int) -> Slopes:
    scales = sparse.diags_array(np.broadcast_to(np.asarray(columns.scale, float), width), format="csr")
    held = np.zeros(width, bool)
    if columns.names is None:
        inputs.check_width(width)
        return Slopes(scales, held)
    features = columns.features()
    for name in columns.categories:
        held[features[name]] = True
    # A last row of zeros stands for a column that the model ignores and the data lacks.
    rows = [width if place is None else features[columns.names[place]].start for place in inputs.places(columns.names)]
    inputs.check_width(len(rows))
    return Slopes(sparse.vstack([scales, sparse.csr_array((1, width))], format="csr")[rows], held)


_MOST_VALUES = 2**21  # in a batch
_SAMPLE = 64  # points on which its scores are compared with its labels
_HALVINGS = 10
_STEP_ROUNDINGS = 16  # more than a value meets in a few scalers


class Estimator(Classifier):
    """A model outside torch. With `columns`, it takes codim's features, and passes on the user's columns and units."""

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
        self._parts: dict[int, EstimatorParts] = {}

    def input_for(self, x: Any) -> Any:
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
        outputs = self.ask_in_batches(self._outputs, x)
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
        if not odd.any():
            return vars(self).get("_kind") == ScoreKind("probabilities")  # they may have rounded to 0 and 1
        # The known libraries' classifiers predict labels, so one of theirs that predicts other numbers is a regressor.
        is_in_range = 0 <= outputs.min() <= outputs.max() <= 1
        if kind_of(self.inputs.last) or not is_in_range or self._kind != ScoreKind("probabilities"):
            raise UserError(
                f"the model predicts {outputs[odd][0]:g}, which is no class. Give a classifier, or a function that "
                "returns labels, a score for each class, or a probability of class 1 that spans 0 to 1."
            )
        return True

    @cached_property
    def _kind(self) -> ScoreKind:
        """What the numbers are that `predict` returns, if they are no labels."""
        rows, movable = self._sample, torch.tensor(1.0)
        if isinstance(self.columns, FrameCodec):
            rows = self.columns.rows(rows) if is_table(rows) else rows
            movable = torch.tensor([name not in self.columns.categories for name in self.columns.names or ()])

        def ask(points: Tensor) -> Tensor:
            return torch.from_numpy(
                self._outputs(self.input_for(points.numpy())).astype(float).reshape(len(points), -1)
            )

        points = torch.tensor(as_points(rows, "x").reshape(rows.shape))
        return score_kind(ask(points), lambda: far_scores(ask, points, movable))

    @property
    def has_scores(self) -> bool:  # type: ignore[override]
        """Whether it has scores that agree with its labels, on the first points that it was given and between them."""
        return (self._scorer if len(self._sample) else next(iter(self._scorers()), None)) is not None

    def scores(self, x: Any) -> Tensor:
        self.remember(x)
        if self._scorer is None:
            return super().scores(x)
        return torch.from_numpy(self.ask_in_batches(self._scorer, x))

    def own_labels(self, x: NDArray, y: Any, *, probe: bool = True) -> NDArray:
        labels = super().own_labels(x, y)
        if probe and self.classes is None and len(x):
            self.remember(x)
            count = self.scores(x[:1]).shape[1] if self.has_scores else 0
            if count and (unknown := [label for label in labels.tolist() if label not in range(count)]):
                raise UserError(f"y holds the label {unknown[0]!r}, and the model's classes are 0 to {count - 1}")
        return labels

    def structure(self, x: Any, *, with_weights: bool = False) -> Structure:
        self.remember(x)
        try:
            if (width := int(np.prod(x.shape[1:]))) not in self._parts:
                self._parts[width] = decompose(self.inputs, self.columns, width)
            parts = self._parts[width]
            affine = self._affine_layers(parts, as_points(x, "x")) if with_weights and parts.trees is None else []
        except Unreadable as reason:
            return Structure("opaque", reason=str(reason))
        return Structure(parts.kind, affine=affine, parts=parts, held=parts.slopes.held)

    def _affine_layers(self, parts: EstimatorParts, x: NDArray) -> list[Affine]:
        """Merge the pipeline's steps into the first layer. The held features become part of each point's own bias."""
        (weight, bias), *rest = parts.dense_layers()
        is_single = self._rounds_to_float32(x) or weight.dtype == np.float32
        dtype = torch.float32 if is_single else torch.float64
        slopes, held = parts.slopes
        combinations, groups = np.unique(x[:, held], axis=0, return_inverse=True)
        origins = np.zeros((len(combinations), len(held)))
        origins[:, held] = combinations
        offsets = self.ask_in_batches(self._last_inputs, origins) - (slopes @ origins.T).T
        # The offsets come from the model's own arithmetic, so they bring its rounding along once more.
        spans = 2 * np.abs(offsets)
        if is_single and self.columns is not None:  # a scaler may cancel the offset that the model's own units have
            shift = np.abs(np.divide(self.columns.offset, self.columns.scale))
            spans += 2 * abs(slopes) @ np.broadcast_to(shift, len(held))
        sizes = (abs(slopes).T @ np.abs(weight).T).T, (spans @ np.abs(weight).T + np.abs(bias))[groups]
        terms = weight.shape[1] + int(np.diff(slopes.indptr).max())
        roundings = 3 + (_STEP_ROUNDINGS if self.inputs.front else 0)
        first = Affine.of((slopes.T @ weight.T).T, (offsets @ weight.T + bias)[groups], dtype, sizes, roundings, terms)

        def own_outputs(given: Any) -> NDArray:
            if rest:
                return self._last_inputs(given) @ weight.T + bias
            return np.reshape(parts.last.decision_function(self.inputs.transform(given)), (-1, len(weight)))

        # As a second check, the layer must give what the model's own steps give, at the points and around them.
        scattered = x + ~held * (1 + np.abs(x)) * np.random.default_rng(0).normal(size=x.shape)
        for points in (x, scattered.astype(x.dtype)):
            allowed = max(1e-4, first.worst) * first.sizes(np.abs(points))
            if not (np.abs(first(points) - self.ask_in_batches(own_outputs, points)) <= allowed).all():
                raise Unreadable("its weights, as codim reads them, do not give its scores")
        return [first, *(Affine.of(*layer, dtype).before_softmax() for layer in rest)]

    def _last_inputs(self, given: Any) -> NDArray:
        return as_floats(self.inputs.transform(given))

    def _rounds_to_float32(self, x: NDArray) -> bool:
        """Whether any value of the points `x` (n, ...) is held in float32 on its way to the last step."""
        given = self.input_for(x[:1])
        stages: list[Any] = [given, self.inputs.transform(given)]
        return any(np.float32 in (list(each.dtypes) if is_table(each) else [each.dtype]) for each in stages)

    def categories(self, x: Any) -> NDArray[np.bool_]:
        """Marks the features (d,) of points like `x` (n, ...) that hold numbers, which it takes as categories."""
        return categories_in(self.inputs, self.columns, int(np.prod(x.shape[1:])))

    def restrict(self, threat: Threat, x: Any) -> Threat:
        """Fix the categories. A number between two categories is no input of the model."""
        fixed = self.categories(x) | (False if threat.fixed is None else threat.fixed)
        return replace(threat, fixed=fixed) if fixed.any() else threat

    def describe(self, features: NDArray[np.bool_]) -> str:
        if self.columns is None or self.columns.names is None:
            return super().describe(features)
        return f"the columns {[name for name, place in self.columns.features().items() if features[place].any()]}"

    def remember(self, x: Any) -> None:
        """Keep some points to check the model's scores on."""
        if len(self._sample) < min(len(x), _SAMPLE):
            rows = np.linspace(0, len(x) - 1, min(len(x), _SAMPLE)).astype(int)
            self._sample = x.iloc[rows] if is_table(x) else as_array(x)[rows]

    def ask_in_batches(self, ask: Callable[[Any], NDArray], x: Any) -> NDArray:
        """The answers of `ask`, which takes what the model takes, for `x` (n, ...)."""
        x = x if is_table(x) else as_array(x)
        self.remember(x)
        rows, size = x.iloc if is_table(x) else x, 1 + _MOST_VALUES // max(1, int(np.prod(x.shape[1:])))
        return np.concatenate([ask(self.input_for(rows[first : first + size])) for first in range(0, len(x), size)])

    def _outputs(self, given: Any) -> NDArray:
        if self.is_booster:
            return self._margins(given)
        return np.atleast_1d(as_array(getattr(self.model, "predict", self.model)(given)))

    def _margins(self, given: Any) -> NDArray:
        self._check_objective()
        return margins_of(self.inputs.last, self.inputs.transform(given))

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
            scorers.append(lambda given: logits_of(model.decision_function(given), "logits"))
        if hasattr(model, "predict_proba"):
            scorers.append(lambda given: logits_of(model.predict_proba(given), "probabilities"))
        if not scorers and len(self._sample):
            outputs = self.ask_in_batches(self._outputs, self._sample)
            if outputs.size > len(self._sample) or self._are_probabilities(outputs):
                scorers.append(lambda given: logits_of(self._outputs(given), self._kind.kind))
        return scorers

    @cached_property
    def _scorer(self) -> Callable[[Any], NDArray] | None:
        if not (scorers := self._scorers()):
            return None
        points = self._sample if is_table(self._sample) else self.near_boundary(self._sample)
        labels = self.predict(points)
        for scorer in scorers:
            try:
                scores = self.ask_in_batches(scorer, points)
            except TypeError, AttributeError, NotImplementedError:  # a wrapper's method need not be usable
                continue
            classes = np.arange(scores.shape[1]) if self.classes is None else self.classes
            own = labels[:, None] == classes
            if scores.shape == own.shape and (np.where(own, scores, -np.inf).max(1) >= scores.max(1) - 1e-6).all():
                return scorer
        return None

    def near_boundary(self, x: NDArray) -> NDArray:
        """Add to `x` points on both sides of the boundary between its rows. Thresholds and votes show only there."""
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
