"""The one suite of attacks, which lowers each point's distance to a known error.

A point that is fooled at one budget is fooled at all larger ones. So a cheap attack brackets each point
between two budgets, and the stronger attacks run only at the largest budget that it has survived.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codim.attacks.balls import Ball
from codim.attacks.minimum_norm import SmallestFound, slope_of
from codim.attacks.searches import Search
from codim.geometry.threat import Threat
from codim.models.classifier import Network
from codim.models.logits import batch_size, check_labels, lead_of
from codim.progress import Progress

_MOST_TARGETS, _FEWEST_CLOSE_CALLS = 9, 32

Attack = Callable[[Search, Tensor], None]  # the search, and the rows of x that it holds


class Suite:
    """`found` has the results. The network must be `evaluating` throughout. `effort` scales each search's length."""

    def __init__(
        self, network: Network, x: Tensor, y: Tensor, threat: Threat, budgets: Sequence[float], effort: float, seed: int
    ) -> None:
        self.shape, self.batch, self.x, self.y = tuple(x.shape[1:]), batch_size(x), x.flatten(1), y
        self.network, self.threat, self.effort = network, threat, effort
        self.budgets, self.rng = x.new_tensor(sorted({0.0, *budgets})), np.random.default_rng(seed)
        logits = network.differentiable()
        self.logits = lambda points: logits(points.reshape(-1, *self.shape))
        parts = zip(self.x.split(self.batch), y.split(self.batch), strict=True)
        rivals, flat = zip(*(self._first_look(*part) for part in parts), strict=True)
        self.rivals = torch.cat(rivals)  # (n, targets): the wrong classes, likeliest first
        self.found = SmallestFound(lambda x: torch.cat([*map(self.logits, x.split(self.batch))]), self.x, y, threat)
        self.stalled = torch.cat(flat) & (self.found.distance > 0)
        # At the largest budget that each point has survived: the attack that came closest, and its lead.
        self.closest, self.lead = self.x.clone(), torch.full_like(self.found.distance, math.inf)

    def with_gradients(self) -> None:
        self._bracket()
        targets = self.rivals.shape[1] if self.rivals.shape[1] > 1 else 0
        plan = [(partial(self._climb, 40, None), 1.0)]
        plan += [(partial(self._climb, 20, rank), 1.0) for rank in range(min(targets, 3))]
        plan += [(partial(self._climb, 30, rank), 0.3) for rank in range(targets)]
        plan += [(partial(self._climb, 100, None), 0.2)] * 2
        progress = Progress("gradient attacks", len(plan))
        for attack, share in plan:
            self._descend(attack, share)
            progress.advance()
        self.found.linearize(self.batch)

    def without_gradients(self, others: Any) -> None:
        self._probe(others)
        for queries, share in ((60, 1.0), (800, 0.15)):
            self._descend(partial(self._wander, queries), share)
        self.found.bisect()

    def without_budgets(self, others: Any, restarts: int) -> None:
        """The minimum-norm attacks, and then PGD from random starts, just inside each point's best distance."""
        self._probe(others)
        self.found.linearize(self.batch)
        for _ in range(restarts):
            if len(rows := torch.where(self.found.distance.nan_to_num(posinf=0) > 0)[0]):
                self._attack(partial(self._climb, 15, None), rows, 0.98 * self.found.distance)
                self.found.bisect()

    def _probe(self, others: Any) -> None:
        """Head for the points `others` (m, ...), by default the attacked ones."""
        goals = self.x if others is None else self.network.points(others).to(self.x).flatten(1)
        self.found.probe(Ball(goals, math.inf, self.threat).boxed(goals), self.rng)

    def _first_look(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x = x.clone().requires_grad_()
        logits = self.logits(x)
        check_labels(y, logits.shape[1])
        _, gradient = slope_of(lead_of(logits, y), x)
        rivals = logits.detach().scatter(1, y[:, None], -math.inf)
        return rivals.topk(min(_MOST_TARGETS, logits.shape[1] - 1)).indices, ~gradient.any(1)

    def _climb(self, steps: int, rank: int | None, search: Search, rows: Tensor) -> None:
        search.climb(math.ceil(steps * self.effort), self.rng, None if rank is None else self.rivals[rows, rank])

    def _wander(self, queries: int, search: Search, rows: Tensor) -> None:
        search.wander(math.ceil(queries * self.effort), self.rng, self.closest[rows], self.shape)

    def _survived(self) -> Tensor:
        """The index (n,) of the largest budget at which each point is not yet fooled, or −1."""
        return torch.searchsorted(self.budgets, self.found.distance) - 1

    def _bracket(self) -> None:
        """Bisect each point's budgets with a short attack."""
        safe = torch.zeros_like(self.y)
        while len(rows := torch.where(safe < self._survived())[0]):
            middle = (safe + self._survived() + 1) // 2
            self._attack(lambda search, _: search.climb(8, None), rows, self.budgets[middle])
            safe[rows] = torch.where(self._survived() >= middle, middle, safe)[rows]
        self.found.bisect()

    def _descend(self, attack: Attack, share: float) -> None:
        """Attack the `share` of the points that came closest to being fooled, again after each success."""
        rows = torch.where(self._survived() > 0)[0]
        rows = rows[self.lead[rows].argsort(stable=True)[: max(_FEWEST_CLOSE_CALLS, int(share * len(rows)))]]
        while len(rows):
            before = self._survived()
            self._attack(attack, rows, self.budgets[before])
            after = self._survived()[rows]
            rows = rows[(after < before[rows]) & (after > 0)]

    def _attack(self, attack: Attack, rows: Tensor, budgets: Tensor) -> None:
        offered = torch.full_like(self.x, math.nan)
        for part in rows.split(self.batch):
            x, eps = self.x[part], budgets[part, None]
            # Rounding must not carry a witness beyond its budget.
            size = torch.linalg.vector_norm(x, self.threat.norm, dim=1, keepdim=True) + 8 * eps
            inner = (eps - torch.finfo(x.dtype).eps * size).clamp_min(0)
            search = Search(self.logits, x, self.y[part], inner, self.threat)
            attack(search, part)
            fooled = search.lead <= 0
            offered[part[fooled]] = search.best[fooled]
            closer = search.lead < self.lead[part]
            self.closest[part[closer]] = search.best[closer]
            self.lead[part] = torch.where(fooled, math.inf, search.lead.minimum(self.lead[part]))
        self.found.offer(offered)
