"""Take an estimator apart: linear steps, and then a linear classifier, one hidden ReLU layer or trees."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.datasets.columns import Columns
from codim.models.model_inputs import Inputs, is_a, kind_of
from codim.models.preprocessing import Slopes, Unreadable, categorical_inputs
from codim.models.trees import Ensemble, scikit_learn_trees
from codim.models.trees_boosted import lightgbm_trees, xgboost_trees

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
