"""Bracket a robustness radius: a solver raises the lower end, and the attacks bring down the upper one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.attacks.worst_case import Attacks, WorstCase
from codim.certify.networks import confirmed_radii
from codim.certify.radius import Radius, beyond
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Classifier
from codim.models.external.inputs import Unreadable
from codim.models.problem import Problem
from codim.models.structure import Structure
from codim.points import as_array

Method = Literal["solver", "attacks", "both"]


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
        found = bracket(problem.classifier, problem.x, y, problem.threat, "solver", effort).radius
    except Unreadable as reason:
        raise TypeError(
            "exact_radius needs a NearestNeighbor, a linear model, trees or a network with one hidden ReLU layer, and "
            f"cannot prove that this {type(classifier).__name__} is one: {reason}. radius_bracket takes any "
            "classifier."
        ) from None
    return replace(found, witness=problem.like_given(found.witness))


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
    others, starts = problem.rows(others), [*map(problem.rows, known)]
    found, _ = bracket(
        problem.classifier,
        problem.x,
        y,
        problem.threat,
        "both",
        effort,
        others=others,
        known=starts,
        restarts=restarts,
        seed=seed,
    )
    return replace(found, witness=problem.like_given(found.witness))


class Bracket(NamedTuple):
    radius: Radius
    attacks: WorstCase | None  # what they report besides, if they were all that ran


def bracket(
    classifier: Classifier,
    x: NDArray,
    y: Any,
    threat: Threat,
    method: Method = "both",
    effort: float = 1.0,
    *,
    budgets: Sequence[float] | None = None,
    gates: Sequence[float] = (),
    others: NDArray | None = None,
    known: Sequence[NDArray] = (),
    restarts: int = 3,
    seed: int = 0,
) -> Bracket:
    """Make the `Radius` of the points `x` (n, ...), whose labels `y` (n,) are written as the classifier writes its own.

    The "solver" alone raises `Unreadable` if none takes the classifier. The "both" method attacks what a solver leaves
    open. Without a solver, a network's strongest attacks run at the `budgets`. They also run at each of the `gates`,
    on the points that would otherwise pass it without a proof.
    """
    if not effort >= 0:
        raise ValueError(f"effort must be at least 0, not {effort}")

    def attacks(at: Sequence[float] | None, effort: float, restarts: int | None = None) -> Attacks:
        return Attacks(classifier, threat, at, effort or 1.0, np.random.default_rng(seed), restarts)

    found, worst = None, None
    if method != "attacks":
        try:
            found = _solve_exactly(classifier, x, y, threat, effort)
        except Unreadable:
            if method == "solver":
                raise
    if found and method == "solver":
        return Bracket(found, None)
    y, others = classifier.own_labels(x, y), x if others is None else others
    if found:
        found = _tighten_with_attacks(found, attacks(None, 1.0, restarts), x, y, others, known)
    else:
        worst = attacks(budgets, effort).on(x, y, others, known)
        gates = [eps for eps in gates if eps not in (budgets or ())]
        found = Radius.between(np.zeros(len(x)), worst.distance.astype(float), worst.witness)
    for eps in gates if classifier.has_gradients else ():
        if len(rows := np.flatnonzero(beyond(found.upper, [eps]) & ~beyond(found.lower, [eps]))):
            aimed = attacks([eps], effort).on(x[rows], y[rows], others)
            found = found.with_errors(rows, aimed.distance, aimed.witness)
            if worst:
                worst.gradient_distance[rows] = np.minimum(worst.gradient_distance[rows], aimed.gradient_distance)
    return Bracket(found, worst)


def _solve_exactly(classifier: Classifier, x: NDArray, y: Any, threat: Threat, effort: float) -> Radius:
    """Run the solver for the classifier's structure. Each does without the imports of the others' kernels."""
    if (structure := classifier.structure(x)).kind == "nearest_neighbor":
        from codim.certify.nearest import neighbor_radius

        found = neighbor_radius(structure.parts, x, y, threat)
        return found.despite_shifts(_shifts(x, threat.norm)) if classifier.has_rounded_rows else found
    y = classifier.own_labels(x, y)
    if not len(x):
        return Radius.between(np.empty(0), np.empty(0), x.astype(float))
    structure, threat = classifier.structure(x, with_weights=True), classifier.restrict(threat, x)
    free = True if threat.fixed is None else ~threat.fixed
    if structure.held is not None and (loose := structure.held & free).any():
        raise Unreadable(f"it is not linear in {classifier.describe(loose)}, which must therefore be fixed")

    def places(points: NDArray) -> NDArray:
        return classifier.indices(classifier.predict(points), len(points))

    match structure:
        case Structure(kind="linear" | "shallow", affine=[first, *rest]):
            layers = [first.with_rounded_inputs() if classifier.has_rounded_rows else first, *rest]
            lower, upper, witness = confirmed_radii(places, layers, x, classifier.indices(y, len(x)), threat, effort)
        case Structure(kind="trees", parts=parts):
            from codim.certify.trees import tree_radii

            lower, upper, witness = tree_radii(classifier, parts, x, classifier.indices(y, len(x)), threat, effort)
        case Structure(reason=reason):
            raise Unreadable(reason)
    return Radius.between(lower, upper, witness.reshape(x.shape))


def _shifts(x: NDArray, norm: float) -> NDArray:
    """The farthest (n,) that rounding to float32 has moved each point. It leaves small whole numbers alone."""
    rows = x.reshape(len(x), -1).astype(np.float32)
    is_whole = ((rows == rows.round()) & (np.abs(rows) < 2**20)).all(0)
    return np.linalg.norm(np.where(is_whole, 0, np.spacing(np.abs(rows)).astype(float) / 2), norm, axis=1)


def _tighten_with_attacks(
    found: Radius, attacks: Attacks, x: NDArray, y: NDArray, others: NDArray, known: Sequence[NDArray]
) -> Radius:
    """Lower the open points' upper ends, where the attacks find a nearer error."""
    if not len(rows := np.flatnonzero(~found.exact)):
        return found
    worst = attacks.on(x[rows], y[rows], others, [as_array(errors)[rows] for errors in (found.witness, *known)])
    lowered = found.with_errors(rows, worst.distance, worst.witness)
    status = Radius.between(lowered.lower, lowered.upper, lowered.witness).status
    return replace(lowered, status=np.where(lowered.upper < found.upper, status, found.status))
