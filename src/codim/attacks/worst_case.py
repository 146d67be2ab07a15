"""Each point's nearest error that any attack finds, for any classifier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.gradient_free import without_gradients
from codim.attacks.queries import MOST_POINTS, Stages
from codim.attacks.searches import MARGIN, Search, Shrinking, SmallestFound, labels_of, slope_of
from codim.engines.ascent import Ball, cube_noise
from codim.errors import UserError
from codim.geometry.norms import NormLike, dual
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Classifier, Network, are_wrong, as_network
from codim.models.outputs import batch_size, check_labels, lead_of
from codim.models.problem import Problem
from codim.points import as_array, as_points

# The attacks on a network, which lower each point's distance to a known error.
#
# A short attack first shrinks every point's ball. The stronger ones then run at each point's limit: the largest budget
# that it has survived, or without budgets just inside its distance. Each success is shrunk in turn.
#
# The nearest class need not be a likely one, and PGD toward one class says little about the others. So every class of
# every point gets a very short attack, and the classes that seem near get longer ones.


# The aimed attacks: their steps, how far beyond its limit a class may seem to lie, and the most classes a point
# has on average.
_AIMED = ((2, math.inf, math.inf), (6, 1.6, 9), (20, 1.2, 4), (20, 1.05, 2), (100, 1.02, 0.1))
# The long random searches: their queries, their share of the points, and the share to fool if the next is to run.
_RANDOM = ((600, 0.1, 0.05), (600, 1.0, 0.15), (3000, 1.0, 0.0))
_FEWEST_CLOSE_CALLS, _MOST_LOGITS = 16, 2**21
_JUST_INSIDE, _BARELY_INSIDE = 0.99, 0.999  # a distance that is 1% too high can cost a point of accuracy
_DOUBLINGS, _LARGEST_GUESS = 10, 1e6  # a nearly flat network's guess would overflow it

Attack = Callable[[Search, Tensor], None]  # the search, and the rows of x that it holds


class Suite:
    """Attacks a network, which must be `evaluating`, and fills `found`. `effort` scales each search's length."""

    def __init__(
        self,
        network: Network,
        x: Tensor,
        y: Tensor,
        others: Tensor,
        threat: Threat,
        budgets: Sequence[float] | None,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self.shape, self.batch, self.x, self.y = tuple(x.shape[1:]), batch_size(x), x.flatten(1), y
        self.threat, self.effort, self.rng, self.rows = threat, effort, rng, torch.arange(len(x), device=x.device)
        self.budgets = None if budgets is None else x.new_tensor(sorted({0.0, *budgets}))
        self.forward, self.stages = network.differentiable(), Stages("gradient attacks", 5 + len(_AIMED) + len(_RANDOM))
        with torch.no_grad():
            self.batch = min(self.batch, 1 + _MOST_LOGITS // self.logits(self.x[:1]).shape[1])
        self.stages.begin(70 * len(x) + len(others))
        parts = zip(self.x.split(self.batch), y.split(self.batch), strict=True)
        leads, flat, guesses = zip(*(self._first_look(*part) for part in parts), strict=True)
        self.leads = torch.cat(leads)  # (n, classes): how far the true class is ahead of each
        self.guess = torch.cat(guesses)  # (n,): the radius if the network were linear
        # (n, classes): how far away each class seems, by the best attack that was aimed at it.
        self.reach = torch.full_like(self.leads, math.inf)
        self.others = Ball(others := others.flatten(1), math.inf, threat).clip_to_box(others)
        self.other_labels = labels_of(self.logits, self.others, self.batch)
        self.found, self.probed = SmallestFound(self.logits, self.x, y, threat, self.batch), self._probe(8)
        self.stalled = torch.cat(flat) & (self.found.distance > 0)
        # At each point's limit: the attack that came closest, and its lead.
        self.closest, self.lead = self.x.clone(), torch.full_like(self.found.distance, math.inf)

    def run(self, restarts: int | None) -> Tensor:
        """Attack, and return the distances (n,) that gradients found. Any `restarts` replace the long attacks."""
        self.found.linearize()
        self._widen()
        self._shrink(self.rows, 20, self.x, 1.0)
        self.stages.begin(60 * len(self.x))
        for _ in range(restarts or 0):
            self._shrink(self.rows, 15, self.x.addcmul(cube_noise(self.rng, self.x), self._nearest()[:, None]), 1.0)
        if restarts is None:
            self._long_attacks()
        self.stages.begin(30 * len(self.x))
        self.polish(self.rows)
        by_gradients = self.found.distance.clone()
        self.found.offer(self.probed.witness)
        if restarts is None:
            self._random_attacks()
        self.stages.finish()
        return by_gradients

    def logits(self, points: Tensor) -> Tensor:
        self.stages.ask(len(points))
        return self.forward(points.reshape(-1, *self.shape))

    def polish(self, rows: Tensor) -> None:
        """Take small steps from the witnesses of these `rows`."""
        self._shrink(rows, 15, self.found.witness, 0.4)
        self.found.bisect(rows)

    def _widen(self) -> None:
        """Attack the points with no known error in ever larger balls, since they have none to shrink."""
        for doubling in range(1, _DOUBLINGS + 1):
            rows = self.rows[self._nearest().isinf() & (self.guess > 0)]
            self._run(Search, partial(self._pgd, 10), rows, self.guess * 2**doubling)
        self.lead.fill_(math.inf)

    def _long_attacks(self) -> None:
        # Coming in from another class gets past a plateau around the point.
        probes = [self.probed]
        if self.threat.norm == 2:
            probes += [self._probe(2), self._probe(2)]
        for probed in probes:
            self._shrink(self.rows[~self.stalled], 30, probed.witness, 0.5, probed.distance)
        self._descend(self._pgd, 30, 1.0)
        for steps, slack, most in _AIMED:
            self._aim(steps, slack, most)

    def _random_attacks(self) -> None:
        """Search at random, to show where the gradient misleads. Each long one runs if the one before it paid."""
        self._descend(self._random_patches, 40, 1.0)
        for queries, share, enough in _RANDOM:
            if self._descend(self._random_patches, queries, share) < enough:
                return

    def _probe(self, tries: int) -> SmallestFound:
        probed = SmallestFound(self.logits, self.x, self.y, self.threat, self.batch)
        probed.probe(self.others, self.other_labels, self.rng, tries)
        return probed

    def _first_look(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x.clone().requires_grad_()
        logits = self.logits(x)
        check_labels(y, logits.shape[1])
        lead, gradient = slope_of(lead_of(logits, y), x)
        guess = (lead / torch.linalg.vector_norm(gradient, dual(self.threat.norm), dim=1)).nan_to_num(0, 0, 0)
        leads = logits.detach().gather(1, y[:, None]) - logits.detach()
        return leads, ~gradient.any(1), guess.clamp_max(_LARGEST_GUESS)

    def _pgd(self, steps: int, search: Search, rows: Tensor) -> None:
        search.pgd(math.ceil(steps * self.effort), search.ball.start(cube_noise(self.rng, search.ball.centre)))

    def _random_patches(self, queries: int, search: Search, rows: Tensor) -> None:
        search.random_patches(math.ceil(queries * self.effort), self.rng, self.closest[rows], self.shape)

    def _nearest(self) -> Tensor:
        return self.found.distance.minimum(self.probed.distance)

    def _limit(self, inside: float = _JUST_INSIDE) -> Tensor:
        """The radius (n,) at which each point is attacked next, or 0."""
        if self.budgets is None:
            nearest = self._nearest()
            return inside * nearest.where(nearest.isfinite(), self.guess * 2**_DOUBLINGS)
        return self.budgets[(torch.searchsorted(self.budgets, self.found.distance) - 1).clamp_min(0)]

    def _aim(self, steps: int, slack: float, most: float) -> None:
        """Attack each point toward each class that seems within `slack` times its limit: `most` classes on average."""
        limit = self._limit(_BARELY_INSIDE)
        is_open = (limit > 0)[:, None].repeat(1, self.reach.shape[1])
        rows, targets = torch.where(is_open.scatter_(1, self.y[:, None], False))
        beyond, order = (self.reach[rows, targets] / limit[rows]).sort(stable=True)
        points, hopeful = int((limit > 0).sum()), int((beyond <= slack).sum())
        order = order[: max(_FEWEST_CLOSE_CALLS, points // 10, int(min(hopeful, most * max(points, 1))))]
        self.stages.begin(len(order) * steps * self.effort)
        for part in order.split(self.batch):
            self._aim_at(rows[part], targets[part], steps)

    def _aim_at(self, rows: Tensor, targets: Tensor, steps: int) -> None:
        """Attack one batch of `rows`, which may repeat, toward their `targets`, and again after each success."""
        again = self._limit()[rows] > 0
        while len(rows := rows[again]):
            targets, limit = targets[again], self._limit(_BARELY_INSIDE)[rows]
            x, y, eps = self.x[rows], self.y[rows], limit[:, None] * (1 - 2 * MARGIN)
            search = Search(self.logits, x, y, eps, self.threat, targets)
            self._pgd(steps, search, rows)
            # The lead fell this much within the limit, so at that rate it would be gone at `reach`.
            fall = (self.leads[rows, targets] - search.lead).clamp_min(0)
            reach = (limit * self.leads[rows, targets] / fall).nan_to_num(math.inf, math.inf)
            self.reach[rows, targets] = self.reach[rows, targets].minimum(reach)
            closer = (search.lead >= 0) & (search.lead < self.lead[rows])
            self.lead.scatter_reduce_(0, rows[closer], search.lead[closer], "amin")
            closer &= search.lead == self.lead[rows]
            self.closest[rows[closer]] = search.best[closer]
            if (won := search.lead < 0).any():
                shrinking = Shrinking(self.logits, x[won], y[won], eps[won], self.threat, targets[won])
                shrinking.pgd(math.ceil(10 * self.effort), search.best[won], 0.6)
                self.found.offer(shrinking.best, rows[won])
                self.closest[rows[won]], self.lead[rows[won]] = self.found.witness[rows[won]], math.inf
            after = self._limit(_BARELY_INSIDE)[rows]
            again = won & (after > 0) & (after < limit * (_JUST_INSIDE if self.budgets is None else 1))

    def _descend(self, method: Callable[[int, Search, Tensor], None], steps: int, share: float) -> float:
        """Attack the `share` of the points that came closest to being fooled, again after each success.

        Returns the share of those that it fooled.
        """
        rows, attack = torch.where(self._limit() > 0)[0], partial(method, steps)
        rows = rows[self.lead[rows].argsort(stable=True)[: max(_FEWEST_CLOSE_CALLS, int(share * len(rows)))]]
        self.stages.begin(len(rows) * steps * self.effort)
        tried, first = max(len(rows), 1), self._limit()
        while len(rows):
            before = self._limit()
            self._run(Search, attack, rows, before * (1 - 2 * MARGIN))
            rows = rows[self._limit()[rows] < before[rows]]
            self._shrink(rows, 10, self.found.witness, 0.6)
            self.closest[rows], self.lead[rows] = self.found.witness[rows], math.inf
            rows = rows[self._limit()[rows] > 0]
        return int((self._limit() < first).sum()) / tried

    def _shrink(self, rows: Tensor, steps: int, start: Tensor, pace: float, eps: Tensor | None = None) -> None:
        def attack(search: Search, part: Tensor) -> None:
            search.pgd(math.ceil(steps * self.effort), start[part], pace=pace)

        eps = (self._nearest() if eps is None else eps).nan_to_num(posinf=0)
        self._run(Shrinking, attack, rows[(eps[rows] > 0) & start[rows, 0].isfinite()], eps)

    def _run(self, kind: type[Search], attack: Attack, rows: Tensor, eps: Tensor) -> None:
        if not len(rows):
            return
        offered = torch.full_like(self.x, math.nan)
        for part in rows.split(self.batch):
            search = kind(self.logits, self.x[part], self.y[part], eps[part, None], self.threat)
            attack(search, part)
            fooled = search.lead <= 0
            offered[part[fooled]] = search.best[fooled]
            closer = (search.lead < self.lead[part]) & ~fooled
            self.closest[part[closer]], self.lead[part[closer]] = search.best[closer], search.lead[closer]
        self.found.offer(offered)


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
