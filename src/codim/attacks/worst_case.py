"""Each point's nearest error that any attack finds, for any classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.attacks.gradient_free import without_gradients
from codim.attacks.queries import MOST_POINTS
from codim.attacks.searches import MARGIN
from codim.attacks.suite import Suite
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Classifier, are_wrong, as_network
from codim.models.problem import Problem
from codim.points import as_array, as_points

_MOST_VALUES, _MOST_OTHERS = 2**23, 2000  # in a block of points, and rows to head for
_MOST_SCORES = 2**20  # in a block of points, which has one for each class
_MISLED = 0.9  # a point's gradient misleads if a search without it comes this much nearer
_STRETCHES = (1, 1.001, 1.003, 1.01, 1.03, 1.1, 1.3, 2)  # of an error that holds only in some batches
_MANY = 0.2  # the share of misled points above which none of the gradients is trusted


class WorstCase(NamedTuple):
    """What `worst_case` found. The robust accuracy at a budget `eps` is at most `(distance > eps).mean()`.

    Attributes:
        distance: (n,) The length of the smallest change found. It is 0 if the point is misclassified already, and
            infinite if nothing fooled the model.
        witness: The misclassified points at those distances, or NaN. It is shaped like `x`, and is a DataFrame if `x`
            is one.
        gradient_distance: (n,) What `distance` would be with the gradient attacks alone.
        stalled: (n,) Whether the point is classified correctly and the model has no gradient there.
    """

    distance: NDArray
    witness: Any
    gradient_distance: NDArray
    stalled: NDArray


def worst_case(
    model: Any,
    x: Any,
    y: Any,
    budgets: Sequence[float] | None = None,
    norm: NormLike = 2,
    *,
    bounds: Bounds = None,
    fixed: Any = None,
    others: Any = None,
    effort: float = 1.0,
    seed: int = 0,
) -> WorstCase:
    """Search for the smallest change to each point that gets it misclassified, with every attack that suits the model.

    The distances overestimate the true radii wherever a stronger attack would find a nearer error.

    Args:
        model: A torch module, an object with `predict`, or a function from an array of points to their labels.
        x, y: The points (n, ...), as an array, a tensor or a DataFrame, and their true labels (n,).
        budgets: The sizes of change at which you will read the accuracy, if you know them. A network's strongest
            attacks then run at exactly those sizes. Every distance is minimised either way.
        norm: The norm that measures a change: 2 or "inf".
        bounds, fixed: The range (low, high) that features stay in, and the features that never change.
        others: Points (m, ...) that the searches start toward, such as training points. The default is `x`.
        effort: A factor on the number and length of the searches.
        seed: The seed of the random starts.
    """
    if budgets is not None and not (len(budgets) and all(0 <= eps < math.inf for eps in budgets)):
        raise ValueError(f"budgets must be finite and at least 0, not {budgets}")
    if not 0 < effort < math.inf:
        raise ValueError(f"effort must be above 0, not {effort}")
    problem = Problem.of(model, x, norm, bounds, fixed)
    attacks = Attacks(problem.classifier, problem.threat, budgets, effort, np.random.default_rng(seed))
    worst = attacks.on(problem.x, y, problem.rows(others))
    return worst._replace(witness=problem.like_given(worst.witness))


@dataclass(frozen=True)
class Attacks:
    """The attacks that suit a classifier. With `restarts`, a network gets that many short ones, and no long ones."""

    classifier: Classifier
    threat: Threat
    budgets: Sequence[float] | None
    effort: float
    rng: np.random.Generator
    restarts: int | None = None

    def on(self, x: NDArray, y: Any, others: NDArray | None, known: Sequence[NDArray] = ()) -> WorstCase:
        """Attack the points `x`. `known` holds earlier errors, each shaped like `x`, with NaN where it has none."""
        y, x = self.classifier.own_labels(x, y), as_points(x, "x").reshape(x.shape)
        if not len(x):
            return WorstCase(np.empty(0), x, np.empty(0), np.empty(0, bool))
        others, size = x if others is None or not len(others) else others, 1 + _MOST_VALUES // x[0].size
        if others[0].size != x[0].size:
            raise ValueError(f"others have the shape {others.shape[1:]}, but points {x.shape[1:]}")
        if len(others) > min(size, _MOST_OTHERS):
            others = others[np.sort(self.rng.choice(len(others), min(size, _MOST_OTHERS), replace=False))]
        others = as_points(others, "others").astype(x.dtype).reshape(-1, *x.shape[1:])
        is_network = self.classifier.has_gradients
        attack = self._on_network if is_network else self._by_queries
        if is_network:  # its first rows are those that it is tried on, so they have to differ
            size = min(size, 1 + _MOST_SCORES // self.classifier.scores(x[:: 1 + len(x) // 16]).shape[1])
        else:
            size = min(size, MOST_POINTS)
        blocks = [slice(first, first + size) for first in range(0, len(x), size)]
        found = [attack(x[b], y[b], others, [errors[b].astype(x.dtype) for errors in known]) for b in blocks]
        return WorstCase(*map(np.concatenate, zip(*found, strict=True)))

    def _by_queries(self, x: NDArray, y: NDArray, others: NDArray, known: list[NDArray]) -> WorstCase:
        right, witness = ~are_wrong(self.classifier.steady_labels(x), y), x.copy()
        threat = self.classifier.restrict(self.threat, x)
        if right.any():
            starts = [errors[right] for errors in known]
            witness[right] = without_gradients(
                self.classifier, x[right], y[right], threat, others, self.effort, self.rng, starts
            )
        return WorstCase(*self._add_margin(x, y, witness), np.where(right, math.inf, 0), right)

    def _on_network(self, x: NDArray, y: NDArray, others: NDArray, known: list[NDArray]) -> WorstCase:
        network = as_network(self.classifier)
        with network.evaluating():
            points, labels = network.checked(x, y)
            goals = network.points(others)
            suite = Suite(network, points, labels, goals, self.threat, self.budgets, self.effort, self.rng)
            for errors in known:
                suite.found.offer(network.points(errors).flatten(1))
            by_gradients, stalled = as_array(suite.run(self.restarts)), as_array(suite.stalled)
            distance = as_array(suite.found.distance)
            misled = distance < _MISLED * by_gradients
            if (doubted := (misled | stalled | np.isinf(distance) | (misled.mean() > _MANY)) & (distance > 0)).any():
                witness = as_array(suite.found.witness).reshape(x.shape).copy()
                witness[doubted] = without_gradients(
                    network, x[doubted], y[doubted], self.threat, others, self.effort, self.rng, [witness[doubted]]
                )
                suite.found.offer(network.points(witness).flatten(1))
            suite.polish(suite.rows[suite.found.distance < suite.found.distance.new_tensor(by_gradients)])
        # The network may round x, and a feature that no attack changed stays the caller's.
        witness = as_array(suite.found.witness).reshape(x.shape)
        distance, witness = self._add_margin(x, y, np.where(witness == as_array(points), x, witness))
        return WorstCase(distance, witness, np.maximum(by_gradients, distance), stalled)

    def _add_margin(self, x: NDArray, y: NDArray, witness: NDArray) -> tuple[NDArray, NDArray]:
        """Move the witnesses out by `MARGIN`, since another batch rounds otherwise. Return their distances too."""
        box = self.threat.box(rows := x.reshape(len(x), -1))
        errors = witness.reshape(rows.shape).clip(*box).astype(witness.dtype)
        farther = (rows + (errors.astype(float) - rows) * (1 + MARGIN)).clip(*box).astype(witness.dtype)
        near, far = (np.linalg.norm(ends.astype(float) - rows, self.threat.norm, axis=1) for ends in (errors, farther))
        budgets = np.sort([] if self.budgets is None else self.budgets)
        moved = np.flatnonzero((near > 0) & (budgets.searchsorted(near) == budgets.searchsorted(far)))
        moved = moved[self.classifier.predict(farther[moved].reshape(-1, *x.shape[1:])) != y[moved]]
        errors[moved] = farther[moved]
        self._confirm(x, y, errors)
        distance = np.linalg.norm(errors.astype(float) - rows, self.threat.norm, axis=1)
        return np.where(np.isnan(distance), math.inf, distance), errors.reshape(x.shape)

    def _confirm(self, x: NDArray, y: NDArray, errors: NDArray) -> None:
        """Move each of the `errors` (n, d) outward until it fools the model in any company."""
        rows, pending = x.reshape(len(x), -1), np.flatnonzero(~np.isnan(errors).any(1))
        steps = errors.astype(float) - rows
        for stretch in _STRETCHES:
            tried = errors[pending] + (stretch - 1) * steps[pending]
            tried = tried.clip(*self.threat.box(rows[pending])).astype(errors.dtype)
            fools = self.classifier.misclassifies(tried.reshape(-1, *x.shape[1:]), y[pending])
            errors[pending[fools]], pending = tried[fools], pending[~fools]
        # Rounding alone may decide a point that is wrong as it is, and any point of a plain network.
        if steps[pending].any() and not self.classifier.structure(x).plain:
            raise UserError(
                "the model's label for a row changes with the batch, so it has no one label to attack. "
                "Give a function that passes it one row at a time."
            )
