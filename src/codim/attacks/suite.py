"""The attacks on a network, which lower each point's distance to a known error.

A short attack first shrinks every point's ball. The stronger ones then run at each point's limit: the largest budget
that it has survived, or without budgets just inside its distance. Each success is shrunk in turn.

The nearest class need not be a likely one, and PGD toward one class says little about the others. So every class of
every point gets a very short attack, and the classes that seem near get longer ones.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from codim.attacks.queries import Stages
from codim.attacks.searches import MARGIN, Search, Shrinking, SmallestFound, labels_of, slope_of
from codim.engines.ascent import Ball, cube_noise
from codim.geometry.norms import dual
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.models.outputs import batch_size, check_labels, lead_of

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
