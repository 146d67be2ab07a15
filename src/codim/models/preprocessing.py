"""Read the steps that a scikit-learn pipeline takes before its classifier."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from codim.models.model_inputs import kind_of, parts_of, steps_of

_ENCODERS = "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"
_SELECTORS = {"VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"} | {
    f"Select{rule}" for rule in ("KBest", "Percentile", "Fpr", "Fdr", "Fwe")
}


class Unreadable(Exception):
    """The model is opaque. The message says why, as a clause."""


class Slopes(NamedTuple):
    """The `matrix` (outputs, inputs) from the inputs' change to the outputs', while the `held` inputs stay put."""

    matrix: Any
    held: NDArray[np.bool_]

    def sources(self, outputs: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The inputs that move any of the marked `outputs`."""
        return abs(self.matrix).T @ outputs.astype(float) > 0

    def through(self, steps: list[Any]) -> Slopes:
        """Follow these slopes with fitted transformers."""
        for step in steps:
            after = _slopes_of(step, self.matrix.shape[0])
            self = Slopes(sparse.csr_array(after.matrix @ self.matrix), self.held | self.sources(after.held))
        return self


def categorical_inputs(slopes: Slopes, steps: list[Any], last: Sequence[int] = ()) -> NDArray[np.bool_]:
    """The inputs of `slopes` that the `steps` after it encode as categories, or that end in the columns `last`."""
    found = np.zeros_like(slopes.held)
    for step in steps:
        width = slopes.matrix.shape[0]
        found |= slopes.sources(np.full(width, kind_of(step) in _ENCODERS))
        for _, part, places in parts_of(step) if kind_of(step) == "ColumnTransformer" else ():
            found |= categorical_inputs(Slopes(slopes.matrix[places], slopes.held), steps_of(part))
        try:
            slopes = slopes.through([step])
        except Unreadable:
            return found
    return found | slopes.sources(np.isin(np.arange(slopes.matrix.shape[0]), last))


def _slopes_of(step: Any, width: int) -> Slopes:
    if kind_of(step) != "ColumnTransformer":
        return Slopes(sparse.csr_array(_matrix_of(step, width)), np.zeros(width, bool))
    blocks, held, identity = [], np.zeros(width, bool), sparse.eye_array(width, format="csr")
    for name, part, places in parts_of(step):
        try:
            inner = Slopes(identity[places], held).through(steps_of(part))
            blocks.append(inner.matrix * (step.transformer_weights or {}).get(name, 1))
            held = inner.held
        except Unreadable:  # An encoder, or anything else, gives constants while its own columns are fixed.
            outputs = step.output_indices_[name]
            blocks.append(sparse.csr_array((outputs.stop - outputs.start, width)))
            held[places] = True
    return Slopes(sparse.vstack(blocks, format="csr"), held)


def _is_missing(values: Any) -> Any:
    import pandas as pd  # its NA cannot be compared with itself, as NaN can

    return pd.isna(values)


def _matrix_of(step: Any, width: int) -> Any:
    kind, identity = kind_of(step), sparse.eye_array(width, format="csr")
    if step == "passthrough" or (kind == "FunctionTransformer" and step.func is None):
        return identity
    if kind in ("StandardScaler", "RobustScaler") or (kind == "MaxAbsScaler" and not getattr(step, "clip", False)):
        return identity if step.scale_ is None else sparse.diags_array(1 / step.scale_.astype(float))
    if kind == "MinMaxScaler" and not step.clip:
        return sparse.diags_array(step.scale_.astype(float))
    if kind == "SimpleImputer" and _is_missing(step.missing_values):
        kept = identity[~_is_missing(step.statistics_) | step.keep_empty_features]
        flags = len(step.indicator_.features_) if step.add_indicator else 0
        return sparse.vstack([kept, sparse.csr_array((flags, width))])
    if kind in _SELECTORS:
        return identity[step.get_support()]
    if kind in ("PCA", "TruncatedSVD"):
        spreads = np.sqrt(step.explained_variance_)[:, None] if getattr(step, "whiten", False) else 1
        return step.components_.astype(float) / spreads
    raise Unreadable(f"its step {type(step).__name__} is not known to be linear")
