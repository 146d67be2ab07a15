"""Exact robustness radii."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from codim.certify.networks import network_radius
from codim.certify.radius import Radius
from codim.geometry.norms import NormLike
from codim.geometry.points import as_array
from codim.geometry.threat import Bounds, Threat
from codim.models.choice import Problem
from codim.models.classifier import Classifier, Network
from codim.models.estimators import Estimator
from codim.models.preprocessing import Unreadable


def exact_radius(
    classifier: Any,
    x: Any,
    y: Any,
    norm: NormLike = 2,
    bounds: Bounds = None,
    fixed: Any = None,
    *,
    effort: float = 1.0,
) -> Radius:
    """Find the smallest change to each point that gets it misclassified, and prove that no smaller one does.

    Args:
        classifier: A `NearestNeighbor`, a linear model, a network with one hidden ReLU layer, or a model made of trees.
            Any other raises `TypeError`; `radius_bracket` takes them all.
        x, y: The points (n, ...), as an array, a tensor or a DataFrame, and their true labels (n,), written as the
            classifier writes its own.
        norm: The norm that measures a change: 2 or "inf".
        bounds: The range (low, high) that features stay in. Each side is a number, or an array that broadcasts to one
            point. For a DataFrame, it may be a dict of such pairs by column name.
        fixed: The features that never change: a mask, a list of indices, or a DataFrame's column names.
        effort: A factor on the work allowed for each point. A point that needs more gets two bounds that do not meet.
    """
    problem = Problem.of(classifier, x, norm, bounds, fixed)
    try:
        found = _solved(problem.classifier, problem.x, y, problem.threat, effort)
    except Unreadable as reason:
        raise TypeError(
            "exact_radius needs a NearestNeighbor, a linear model, trees or a network with one hidden ReLU layer, and "
            f"cannot prove that this {type(classifier).__name__} is one: {reason}. radius_bracket takes any "
            "classifier."
        ) from None
    return replace(found, witness=problem.like_given(found.witness))


def solved(classifier: Classifier, x: Any, y: Any, threat: Threat, effort: float = 1.0) -> Radius | None:
    """What the solver for this kind of classifier finds, if there is one. `y` holds the classifier's own labels."""
    try:
        return _solved(classifier, as_array(x), y, threat, effort)
    except Unreadable:
        return None


def _solved(classifier: Classifier, x: NDArray, y: Any, threat: Threat, effort: float) -> Radius:
    if not effort >= 0:
        raise ValueError(f"effort must be at least 0, not {effort}")
    # Each kind does without the imports of the others' solvers.
    if isinstance(classifier, Estimator):
        from codim.certify.estimators import estimator_radius

        return estimator_radius(classifier, x, y, threat, effort)
    if classifier.structure(x).kind == "nearest_neighbor":
        from codim.certify.nearest import neighbor_radius

        return neighbor_radius(classifier.model, x, y, threat)
    if isinstance(classifier, Network) and (
        found := network_radius(classifier, x, as_array(classifier.checked(x, y)[1]), threat, effort)
    ):
        return found
    raise Unreadable("it has other layers")
