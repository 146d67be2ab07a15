"""Two-sided bounds on a robustness radius: a solver raises the lower end, and the suite of attacks lowers the upper."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.attacks.own_labels import own_labels
from codim.attacks.worst_case import Attacks
from codim.certify.exact import solved
from codim.certify.radius import Radius
from codim.geometry.norms import NormLike
from codim.geometry.points import as_array
from codim.geometry.threat import Bounds, Threat
from codim.models.choice import Problem
from codim.models.classifier import Classifier


def radius_bracket(
    classifier: Any,
    x: Any,
    y: Any,
    norm: NormLike = 2,
    bounds: Bounds = None,
    fixed: Any = None,
    *,
    effort: float = 1.0,
    others: Any = None,
    known: Iterable[Any] = (),
    restarts: int = 3,
    seed: int = 0,
) -> Radius:
    """A lower and an upper bound on each point's robustness radius, for any classifier.

    Where `exact_radius` takes the classifier, this is its result, with attacks on the points that it leaves open.
    Otherwise the lower bounds are 0, and the upper bounds come from `worst_case`. The arguments up to `effort` are
    those of `exact_radius`.

    Args:
        others: Points (m, ...) that the attacks start toward. The default is `x`.
        known: Adversarial examples that you have already, to start from: a list of arrays, each shaped like `x`.
        restarts: The number of short PGD runs on each point of a network that the solver left open.
        seed: The seed of the attacks' random starts.
    """
    problem = Problem.of(classifier, x, norm, bounds, fixed)
    classifier, x, threat = problem.classifier, problem.x, problem.threat
    y, others, known = own_labels(classifier, x, y), problem.rows(others), [*map(problem.rows, known)]
    if (found := solved(classifier, x, y, threat, effort)) is not None:
        found = attacked(found, classifier, x, y, threat, others, known, restarts, seed)
    else:
        worst = Attacks(classifier, threat, None, effort or 1.0, np.random.default_rng(seed)).on(x, y, others, known)
        found = Radius.between(np.zeros(len(x)), worst.distance, worst.witness.astype(float))
    return replace(found, witness=problem.like_given(found.witness))


def attacked(
    found: Radius,
    classifier: Classifier,
    x: NDArray,
    y: Any,
    threat: Threat,
    others: Any = None,
    known: Iterable[Any] = (),
    restarts: int = 3,
    seed: int = 0,
) -> Radius:
    """`found`, with the open points' upper ends lowered where the suite finds a nearer error."""
    if not len(rows := np.flatnonzero(~found.exact)):
        return found
    attacks = Attacks(classifier, threat, None, 1.0, np.random.default_rng(seed), restarts)
    starts = [as_array(errors)[rows] for errors in (found.witness, *known)]
    worst = attacks.on(x[rows], as_array(y)[rows], x if others is None else as_array(others), starts)
    lowered = found.lowered(rows, worst.distance, worst.witness)
    status = Radius.between(lowered.lower, lowered.upper, lowered.witness).status
    return replace(lowered, status=np.where(lowered.upper < found.upper, status, found.status))
