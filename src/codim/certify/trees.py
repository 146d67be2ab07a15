"""The radii of decision trees, forests and boosted trees, with witnesses that the model itself gets wrong."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.blocks import for_each_block
from codim.certify.radius import MATERIAL
from codim.certify.trees_cells import cells_of
from codim.certify.trees_search import CellSearch
from codim.engines.tree_bound import Contest
from codim.geometry.points import as_points
from codim.geometry.threat import Threat
from codim.models.estimators import Estimator
from codim.models.preprocessing import Slopes, Unreadable
from codim.models.readings import EstimatorParts
from codim.models.trees import Ensemble
from codim.progress import Progress

WORK = 4e7  # visits to a split, for one point
_MOST_VALUES = 2**21  # in the arrays of a block of points
_PROBES = 256
_LEAST_SHARE = 1e-9  # of a step that rounding may account for, since the search needs every move to cost something


def tree_radii(
    model: Any, parts: EstimatorParts, x: NDArray, y: NDArray, threat: Threat, effort: float
) -> tuple[NDArray, NDArray, NDArray]:
    """The ends (n,) and witnesses (n, d) of points whose classes are in the places `y` (n,)."""
    assert parts.trees
    rows = as_points(x, "x").astype(np.float32 if x.dtype == np.float32 else float)
    lower, upper, witness = np.zeros(len(x)), np.zeros(len(x)), rows.copy()
    if (correct := model.indices(model.predict(rows), len(x)) == y).any():
        solver = TreeSolver(model, parts.slopes, parts.trees, rows[correct], threat)
        lower[correct], upper[correct], witness[correct] = solver.radii(rows[correct], y[correct], effort)
    return lower, upper, witness


class TreeSolver:
    """Finds the radii of the points `x` (n, d), which it takes in their own precision."""

    def __init__(self, model: Estimator, slopes: Slopes, trees: Ensemble, x: NDArray, threat: Threat) -> None:
        self.model, self.trees, self.threat = model, trees, threat
        free = np.ones(x.shape[1], bool) if threat.fixed is None else ~threat.fixed
        self.cells = cells_of(trees, slopes, free, self._numbers, x[0])
        scores = trees.scores(model.inputs.transform(model.input_for(x[:1])))[0]
        self.base = np.zeros(len(scores)) if trees.votes else scores - trees.sums(self._numbers(x[:1]), len(scores))[0]
        self.doubt = trees.doubt(self.base)
        self.size = 1 + _MOST_VALUES // max(len(trees.roots) * len(scores), len(self.cells.constant), x.shape[1])
        for points in (x, self._on_edges(x)):
            for first in range(0, len(points), self.size):
                self._check(points[first : first + self.size])

    def _numbers(self, x: NDArray) -> NDArray:
        return self.model.ask_in_batches(lambda given: self.trees.numbers(self.model.inputs.transform(given)), x)

    def _on_edges(self, x: NDArray) -> NDArray:
        """Points at the very ends of cells, where a misread comparison would show."""
        cells, rng = self.cells, np.random.default_rng(0)
        points, counts = x[rng.integers(len(x), size=_PROBES)], np.bincount(cells.owner)
        chosen = np.cumsum(counts) - 1 - rng.integers(counts, size=(_PROBES, len(counts)))
        edges = np.where(rng.random(chosen.shape) < 0.5, cells.least[chosen], cells.most[chosen])
        points[:, cells.features] = np.where(np.abs(edges) < 1e29, edges, points[:, cells.features])
        return points

    def _check(self, x: NDArray) -> None:
        """Check that the trees as read give the model's own scores, and the highest of them its label."""
        given = self.model.inputs.transform(self.model.input_for(x))
        numbers = self.trees.numbers(given)
        scores = self.base + self.trees.sums(numbers, len(self.base))
        chosen = scores[np.arange(len(x)), self.model.indices(self.model.predict(x), len(x))]
        if not max(np.abs(scores - self.trees.scores(given)).max(), (scores.max(1) - chosen).max()) <= self.doubt:
            raise Unreadable("its trees, as codim reads them, do not give its predictions")

    def radii(self, x: NDArray, y: NDArray, effort: float) -> tuple[NDArray, NDArray, NDArray]:
        """The ends (n,) and witnesses (n, d) of points that the model gives the classes in the places `y` (n,)."""
        lower, witness = self._search(x, y, effort, self.doubt)
        if (
            unsure := self._false_witnesses(witness, y)
        ).any():  # Rounding decided a near tie, so look for a clear error.
            witness[unsure] = self._search(x[unsure], y[unsure], effort, -self.doubt)[1]
            witness[self._false_witnesses(witness, y)] = np.nan
        upper = np.nan_to_num(self._lengths(witness.astype(float) - x), nan=np.inf)
        if self.model.has_rounded_rows:
            lower = np.where(upper <= lower * (1 + MATERIAL), upper, lower)
        return np.where(unsure, np.nan_to_num(lower, nan=0), np.fmin(lower, upper)), upper, witness

    def _lengths(self, steps: NDArray) -> NDArray:
        return (np.hypot if self.threat.norm == 2 else np.maximum).reduce(np.abs(steps), axis=1)

    def _false_witnesses(self, witness: NDArray, y: NDArray) -> NDArray[np.bool_]:
        rows = ~np.isnan(witness[:, 0])
        rows[rows] = self.model.indices(self.model.predict(witness[rows]), rows.sum()) == y[rows]
        return rows

    def _search(self, x: NDArray, y: NDArray, effort: float, doubt: float) -> tuple[NDArray, NDArray]:
        trees, cells, squared = self.trees, self.cells, self.threat.norm == 2
        lower, witness = np.full(len(x), np.inf), np.full_like(x, np.nan)
        box = (side.astype(x.dtype) for side in self.threat.box(x))
        home, low, high = (cells.holding(points) for points in (x, *box))
        numbers, progress = self._numbers(x), Progress("radii", len(x))

        # All pairs of classes may not fit. A pair takes three values for each tree, and about 50 for its objects.
        @lru_cache(max(1, _MOST_VALUES // (len(self.base) * (3 * len(trees.roots) + 50))))
        def rivals(own: int) -> list[tuple[tuple[NDArray, NDArray], float, bool]]:
            return [self._against(own, other) for other in range(len(self.base)) if other != own]

        def work(block: slice) -> None:
            scratch, splits = np.zeros(2 * len(trees.column)), cells.constant
            sides = np.ascontiguousarray(trees.goes_right(splits, numbers[block, trees.column[splits]]), np.int8)
            for row in range(block.start, block.stop):
                values = x[row, cells.features].astype(float)[cells.owner]
                steps = np.maximum(np.maximum(cells.least - values, values - cells.most), 0)
                if self.model.has_rounded_rows:  # the user's row and the cell's edge are each a rounding away
                    slack = 2 * np.spacing((np.abs(values) + steps).astype(np.float32))
                    steps = np.maximum(steps - slack, _LEAST_SHARE * steps)
                costs = steps**2 if squared else steps
                shared = cells.feature, cells.cut, trees.children, trees.values, sides[row - block.start], costs
                contests = [
                    Contest(*voting, *shared, home[row], squared, lead, doubt, trees.votes * len(trees.roots), loses)
                    for voting, lead, loses in rivals(y[row])
                ]
                search = CellSearch(contests, low[row], high[row], effort * WORK, scratch, progress)
                lower[row] = search.run() ** (0.5 if squared else 1)
                if search.cheapest < np.inf:
                    witness[row] = x[row]
                    ends = cells.least[search.error], cells.most[search.error]
                    witness[row, cells.features] = x[row, cells.features].clip(*ends)
                progress.advance()

        if len(self.base) > 1:
            for_each_block(work, len(x), min(self.size, 8), progress)
        return lower, witness

    def _against(self, own: int, rival: int) -> tuple[tuple[NDArray, NDArray], float, bool]:
        columns = np.array([own, rival]) - self.trees.first_class[:, None]
        columns[(columns < 0) | (columns >= self.trees.values.shape[1])] = -1
        voting = columns.max(1) >= 0
        return (self.trees.roots[voting], columns[voting]), float(self.base[own] - self.base[rival]), bool(rival < own)
