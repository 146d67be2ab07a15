"""Each point's worst case over a suite of attacks, at many budgets for little more than the cost of one.

A point that is fooled at one budget is fooled at all larger ones. So a cheap attack brackets each point
between two budgets, and the stronger attacks run only at the largest budget that it has survived.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.attacks.balls import Bounds
from codim.attacks.gradient import checked_points
from codim.attacks.minimum_norm import SmallestFound
from codim.attacks.searches import Search, lead_of
from codim.geometry.norms import NormLike, as_norm
from codim.models.logits import Logits, as_tensor, batch_size, check_labels, evaluating
from codim.progress import Progress

_MOST_TARGETS, _FEWEST_CLOSE_CALLS = 9, 32

Attack = Callable[[Search, Tensor], None]  # the search, and the rows of x that it holds


class WorstCase(NamedTuple):
    """Robust accuracy at a budget ε is at most the share of `distance` > ε."""

    distance: NDArray  # (n,) to `witness`: 0 if the point is misclassified, inf if nothing fooled it
    witness: NDArray  # shaped like x: the nearest misclassified point found, or NaN
    gradient_distance: NDArray  # (n,) as `distance`, before the attacks that use no gradient
    stalled: NDArray  # (n,) the point is classified correctly, and has no gradient


def worst_case(
    model: nn.Module,
    x: Any,
    y: Any,
    budgets: Sequence[float],
    norm: NormLike = 2,
    *,
    bounds: Bounds = None,
    others: Any = None,
    effort: float = 1.0,
    seed: int = 0,
) -> WorstCase:
    """Attack `x` (n, ...) with labels `y` (n,) at each of `budgets`, with and without gradients.

    One attack heads for the points `others` (m, ...), by default `x`. `effort` scales every search's length.
    """
    if not len(budgets) or not all(0 <= eps < math.inf for eps in budgets) or not effort > 0:
        raise ValueError(f"budgets must be finite and at least 0, and effort above 0; got {budgets}, {effort}")
    with evaluating(model):
        points, labels = checked_points(model, x, y, bounds)
        if not len(points):
            return WorstCase(np.empty(0), points.cpu().numpy(), np.empty(0), np.empty(0, bool))
        suite = _Suite(model, points, labels, sorted({0.0, *budgets}), as_norm(norm), bounds, effort, seed)
        suite.with_gradients()
        gradient_distance = suite.found.distance.clone()
        goals = (points if others is None else as_tensor(others).to(points)).flatten(1)
        suite.without_gradients(goals if bounds is None else goals.clamp(*bounds))
    parts = suite.found.distance, suite.found.witness.view(points.shape), gradient_distance, suite.stalled
    return WorstCase(*(part.cpu().numpy() for part in parts))


class _Suite:
    def __init__(
        self,
        model: nn.Module,
        x: Tensor,
        y: Tensor,
        budgets: list[float],
        norm: float,
        bounds: Bounds,
        effort: float,
        seed: int,
    ) -> None:
        self.shape, self.batch, self.x, self.y = tuple(x.shape[1:]), batch_size(x), x.flatten(1), y
        self.norm, self.bounds, self.effort = norm, bounds, effort
        self.budgets, self.rng = x.new_tensor(budgets), np.random.default_rng(seed)
        self.logits = Logits(lambda points: model(points.reshape(-1, *self.shape)))
        parts = zip(self.x.split(self.batch), y.split(self.batch), strict=True)
        rivals, flat = zip(*(self._first_look(*part) for part in parts), strict=True)
        self.rivals = torch.cat(rivals)  # (n, targets): the wrong classes, likeliest first
        in_batches = Logits(lambda points: torch.cat([self.logits(p) for p in points.split(self.batch)]))
        self.found = SmallestFound(in_batches, self.x, y, norm)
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
        self.found.bisect()

    def without_gradients(self, others: Tensor) -> None:
        self.found.probe(others, self.rng)
        for queries, share in ((60, 1.0), (800, 0.15)):
            self._descend(partial(self._wander, queries), share)
        self.found.bisect()

    def _first_look(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x = x.clone().requires_grad_()
        logits = self.logits(x)
        check_labels(y, logits.shape[1])
        gradient = torch.zeros_like(x)
        if logits.requires_grad:
            (gradient,) = torch.autograd.grad(lead_of(logits, y).sum(), x, materialize_grads=True)
        rivals = logits.detach().scatter(1, y[:, None], -math.inf)
        return rivals.topk(min(_MOST_TARGETS, logits.shape[1] - 1)).indices, ~gradient.nan_to_num(0).any(1)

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
            self._attack(lambda search, _: search.climb(8, None), rows, middle)
            safe[rows] = torch.where(self._survived() >= middle, middle, safe)[rows]
        self.found.bisect()

    def _descend(self, attack: Attack, share: float) -> None:
        """Attack the `share` of the points that came closest to being fooled, again after each success."""
        rows = torch.where(self._survived() > 0)[0]
        rows = rows[self.lead[rows].argsort(stable=True)[: max(_FEWEST_CLOSE_CALLS, int(share * len(rows)))]]
        while len(rows):
            before = self._survived()
            self._attack(attack, rows, before)
            after = self._survived()[rows]
            rows = rows[(after < before[rows]) & (after > 0)]

    def _attack(self, attack: Attack, rows: Tensor, levels: Tensor) -> None:
        offered = torch.full_like(self.x, math.nan)
        for part in rows.split(self.batch):
            x, eps = self.x[part], self.budgets[levels[part], None]
            # Rounding must not carry a witness beyond its budget.
            size = torch.linalg.vector_norm(x, self.norm, dim=1, keepdim=True) + 8 * eps
            inner = (eps - torch.finfo(x.dtype).eps * size).clamp_min(0)
            search = Search(self.logits, x, self.y[part], inner, self.norm, self.bounds)
            attack(search, part)
            fooled = search.lead <= 0
            offered[part[fooled]] = search.best[fooled]
            closer = search.lead < self.lead[part]
            self.closest[part[closer]] = search.best[closer]
            self.lead[part] = torch.where(fooled, math.inf, search.lead.minimum(self.lead[part]))
        self.found.offer(offered)
