"""Spend one point's effort: find a first error, close in on the nearest, and prove as much as the rest allows."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.engines.tree_bound import Contest
from codim.engines.tree_search import CHEAPER, search
from codim.progress import Progress

_GLANCE = 1 / 100  # the share of the work that a hasty search may take
_NEAR = 1.1  # hasty searches end when the distances that failed and succeeded are within this ratio
_ATTEMPTS = 3  # at a lower bound, when the radius stays open


class CellSearch:
    """Searches one point's `contests` in the cells from `low` to `high`. Costs are as in `engines.tree_bound`."""

    def __init__(
        self, contests: list[Contest], low: NDArray, high: NDArray, work: float, scratch: NDArray, progress: Progress
    ) -> None:
        self.contests, self.low, self.high, self.work, self.scratch = contests, low, high, work, scratch
        self.progress = progress
        self.proved, self.cheapest, self.error = np.zeros(len(contests)), math.inf, low.copy()
        costs, self.power = contests[0].costs, 1 + contests[0].squared
        self.ceiling = 2 * np.maximum(costs[low], costs[high]).sum() + 1  # above the cost of any point

    def run(self) -> float:
        """Search, and return a cost below which there is no error. It is `cheapest` if the search has closed."""
        glance, failed, budget = _GLANCE * self.work, 0.0, 1e-300
        while self.cheapest == math.inf and failed < self.ceiling:
            beyond = self._try(budget, glance, hasty=True)
            if self.cheapest == math.inf:
                failed, budget = budget, max(2**self.power * budget, beyond / CHEAPER if beyond < math.inf else 0)
        while failed * _NEAR**self.power < self.cheapest < math.inf and failed > 1e-300:
            self._try(budget := (failed + self.cheapest) / 2, glance, hasty=True)
            failed = budget if self.cheapest >= budget else failed
        self._try(too_hard := self._goal(), self.work * 0.6)
        for left in range(_ATTEMPTS, 0, -1):
            if self.proved.min() < self._goal():
                self._try(budget := (self.proved.min() + min(too_hard, self._goal())) / 2, self.work / left)
                too_hard = budget if self.proved.min() < budget else too_hard
        return self.cheapest if self.proved.min() >= self._goal() else float(self.proved.min())

    def _goal(self) -> float:
        return min(self.ceiling, self.cheapest * CHEAPER)

    def _try(self, budget: float, work: float, hasty: bool = False) -> float:
        """Search below `budget` for each rival that is still open there. Returns the least cost that it ruled out."""
        beyond, rivals = math.inf, np.flatnonzero(self.proved < min(budget, self._goal()))
        for place, rival in enumerate(rivals):
            budget, share = min(budget, self._goal()), max(work / (len(rivals) - place), 1.0)
            contest = self.contests[rival]
            closed, cost, error, ruled_out, done = search(
                contest, self.low, self.high, budget, share, hasty, self.scratch, self.progress.state
            )
            self.progress.advance(0)
            work, self.work, beyond = work - done, self.work - done, min(beyond, ruled_out)
            if cost < self.cheapest:
                self.cheapest, self.error = cost, error
            if closed:
                self.proved[rival] = min(budget, cost * CHEAPER)
            if hasty and cost < math.inf:
                break
        return beyond
