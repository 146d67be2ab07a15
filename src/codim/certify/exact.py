"""Exact robustness radii."""

from typing import Any

from codim.certify.nearest import neighbor_radius
from codim.certify.radius import Radius
from codim.geometry.norms import NormLike
from codim.geometry.points import as_array
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import as_classifier


def exact_radius(nn: Any, x: Any, y: Any, norm: NormLike = 2, bounds: Bounds = None) -> Radius:
    """The least perturbation, in `norm`, that makes `nn` misclassify `x` (n, ...) with labels `y` (n,).

    `bounds` is a pair (low, high) that perturbed points stay within: numbers, or arrays that broadcast to one point.
    """
    classifier, x = as_classifier(nn), as_array(x)
    if classifier.structure(x).kind != "nearest_neighbor":
        raise TypeError(f"exact_radius needs a NearestNeighbor, not a {type(nn).__name__}")
    return neighbor_radius(classifier.model, x, y, Threat.around(x, norm, bounds))
