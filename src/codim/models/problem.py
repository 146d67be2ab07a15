"""Turn a caller's model, points and keywords into a `Classifier`, rows and a `Threat`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Classifier, as_network
from codim.models.external.estimators import Estimator
from codim.models.external.inputs import FrameCodec
from codim.models.structure import is_nearest_neighbor
from codim.points import align_columns, as_array, is_table


def as_classifier(model: Any, x: Any = None) -> Classifier:
    """Wrap `model`. If `x` is a DataFrame, the classifier takes arrays with its columns, and matches them by name."""
    if isinstance(model, Classifier):
        return model
    if not callable(getattr(model, "predict", model)):
        raise TypeError(f"a classifier is a torch module, or has `predict`; a {type(model).__name__} is neither")
    if isinstance(model, nn.Module):
        refuse_own_predict(model)
        return as_network(model, x)
    if is_nearest_neighbor(model):
        return Classifier(model.for_columns(list(x.columns)) if is_table(x) else model)
    return Estimator(model, FrameCodec.of(x) if is_table(x) else None)


def refuse_own_predict(model: nn.Module) -> None:
    """Refuse a module with its own `predict`, which may move a threshold or rename the classes unseen by `forward`."""
    if callable(own := getattr(model, "predict", None)) and not isinstance(own, nn.Module):
        raise UserError(
            f"the {type(model).__name__} has both `forward` and its own `predict`, which may give other labels. If its "
            'label is always its highest score, say so with codim.Returning(model, "logits"), or "probabilities" if '
            "it returns those. Otherwise give a function such as "
            "`lambda x: model.predict(torch.as_tensor(x).float())`, which is attacked without gradients or proofs."
        )


@dataclass(frozen=True)
class Problem:
    """A caller's arguments, as the attacks and solvers take them. An estimator's table has its categories fixed."""

    classifier: Classifier
    threat: Threat
    given: Any  # the caller's own x
    table: FrameCodec | None = None

    @classmethod
    def of(cls, model: Any, x: Any, norm: NormLike, bounds: Bounds, fixed: Any) -> Problem:
        classifier = as_classifier(model.model if isinstance(model, Estimator) and is_table(x) else model, x)
        if not (is_table(x) and isinstance(table := getattr(classifier, "columns", None), FrameCodec)):
            return cls(classifier, Threat.around(x, norm, bounds, fixed), x)
        coded = np.array([name in table.categories for name in x.columns])
        values = np.where(coded, np.nan, table.rows(x))  # a category has no bounds
        numbers = FrameCodec(table.names, single=table.single).frame(values)
        threat = Threat.around(numbers, norm, bounds, fixed)
        if coded.any():
            sides = threat.bounds and (
                np.where(coded, -np.inf, threat.bounds[0]),
                np.where(coded, np.inf, threat.bounds[1]),
            )
            threat = replace(threat, bounds=sides, fixed=coded if threat.fixed is None else coded | threat.fixed)
        return cls(classifier, threat, x, table)

    @property
    def x(self) -> NDArray:
        return self.rows(self.given)

    def rows(self, points: Any) -> Any:
        """Convert any points like the caller's x, or None, to the array that the classifier takes."""
        if points is None:
            return None
        points = align_columns(points, self.given)
        return self.table.rows(points) if self.table and is_table(points) else as_array(points)

    def like_given(self, points: NDArray) -> Any:
        """Convert `points` to a DataFrame with the index and columns of the caller's x, if that is one."""
        if not is_table(self.given):
            return points
        return (self.table or FrameCodec(list(self.given.columns))).frame(points).set_axis(self.given.index)


def predict(model: Any, x: Any) -> NDArray:
    """The labels (n,) that any classifier gives the points `x` (n, ...), as an array.

    A torch module runs in evaluation mode and in batches, and its labels are class numbers. Where its scores tie, the
    lowest class wins.
    """
    return as_classifier(model, x).predict(x)
