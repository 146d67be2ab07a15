"""The radii of decision trees, forests and boosted trees, with witnesses that the model itself gets wrong."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.certify.radius import MATERIAL
from codim.certify.trees_kernel import CHEAPER, LEAF, Contest, search
from codim.geometry.threat import Threat
from codim.kernels import for_each_block
from codim.models.external.estimators import Estimator, EstimatorParts
from codim.models.external.inputs import Slopes, Unreadable
from codim.models.external.trees import Ensemble
from codim.points import as_points
from codim.progress import Progress

_TINY = 2.0**-120  # Smaller magnitudes count as 0, since a processor may be set to flush them.


class Cells(NamedTuple):
    """The cells of the free features that some split depends on. They are numbered through all those features."""

    features: NDArray  # (f,): their indices in a point
    owner: NDArray  # (cells,): an index into `features`
    least: NDArray  # (cells,): the least value in it
    most: NDArray
    feature: NDArray  # (nodes,): as `Contest.feature`
    cut: NDArray  # (nodes,): the last cell that goes left
    constant: NDArray  # the splits whose side no change can alter

    def holding(self, points: NDArray) -> NDArray:
        """The cells (n, f) of `points` (n, d)."""
        starts = np.searchsorted(self.owner, np.arange(len(self.features) + 1))
        cells = np.empty((len(points), len(self.features)), np.int64)
        for place, feature in enumerate(self.features):
            first = starts[place]
            cells[:, place] = first + np.searchsorted(self.most[first : starts[place + 1]], points[:, feature])
        return cells


def cells_of(
    trees: Ensemble, slopes: Slopes, free: NDArray, numbers: Callable[[NDArray], NDArray], x: NDArray
) -> Cells:
    """Cut the `free` features (d,) into cells. `numbers` takes points like `x` (d,) to what the trees compare."""
    matrix = slopes.matrix.multiply(free).tocsr()
    matrix.eliminate_zeros()
    splits = np.flatnonzero(trees.column >= 0)
    moves = np.diff(matrix.indptr)[trees.column[splits]]
    moving, constant = splits[moves > 0], splits[moves == 0]
    if moves.max(initial=0) > 1 or (matrix.data[matrix.indptr[trees.column[moving]]] < 0).any():
        raise Unreadable("its trees split on mixtures of features")
    # As complex numbers, pairs sort by their first part and then their second.
    tests, test_of = np.unique(
        trees.column[moving] + 1j * trees.threshold[moving].clip(-1e300, 1e300), return_inverse=True
    )
    columns = tests.real.astype(int)
    sources, gains = matrix.indices[matrix.indptr[columns]], matrix.data[matrix.indptr[columns]]
    edges = _last_to_the_left(numbers, x, columns, tests.imag, sources, gains)
    cuts, cut_of = np.unique(sources + 1j * edges.astype(float), return_inverse=True)
    features, owner = np.unique(cuts.real.astype(int), return_inverse=True)
    left_cell = np.arange(len(cuts)) + owner
    least, most = (np.full(len(cuts) + len(features), end) for end in (-np.inf, np.inf))
    most[left_cell], least[left_cell + 1] = cuts.imag, np.nextafter(cuts.imag.astype(x.dtype), x.dtype.type(np.inf))
    least[left_cell[cuts.imag == 0] + 1], least[left_cell[cuts.imag == -_TINY] + 1] = _TINY, 0
    feature, cut = np.full(len(trees.column), LEAF), np.zeros(len(trees.column), np.int64)
    feature[moving], cut[moving] = owner[cut_of[test_of]], left_cell[cut_of[test_of]]
    feature[constant] = -2 - np.arange(len(constant))
    owners = np.repeat(np.arange(len(features)), np.bincount(owner) + 1)
    return Cells(features, owners, least, most, feature, cut, constant)


def _last_to_the_left(
    numbers: Callable[[NDArray], NDArray],
    x: NDArray,
    columns: NDArray,
    thresholds: NDArray,
    sources: NDArray,
    gains: NDArray,
) -> NDArray:
    """Find the greatest value of each test's source feature that passes the test.

    A point often lies exactly on a threshold, where rounding in any step decides its side. So the slope only says
    roughly where to look, and bisection through the model's own steps finds the very float.
    """
    at_x = np.nan_to_num(numbers(x[None])[0, columns])
    # A split between all numbers and the missing ones has an enormous threshold, which no point gets near.
    remote = np.abs(thresholds) > 1e30
    change = (np.where(remote, at_x, thresholds) - at_x) / gains
    guess, doubt = x[sources] + change, 1e-5 * (np.abs(x[sources]) + np.abs(change) + (np.abs(at_x) + 1) / gains)
    order = np.argsort(sources, kind="stable")
    rows = np.empty(len(sources), int)  # each probe tests one threshold of every feature
    rows[order] = np.arange(len(sources)) - np.searchsorted(sources[order], sources[order])
    probes = np.tile(x, (rows.max(initial=0) + 1, 1))

    def passes(ranks: NDArray) -> NDArray:
        probes[rows, sources] = _flip_bits(ranks).view(x.dtype)
        return numbers(probes)[rows, columns] <= thresholds

    low, high = (_flip_bits((guess + side * doubt).astype(x.dtype).view(f"i{x.itemsize}")) for side in (-1, 1))
    if not (remote | (passes(low) & ~passes(high))).all():
        raise Unreadable("its splits are not where its steps should put them")
    while ((middle := (low >> 1) + (high >> 1) + (low & high & 1)) > low).any():
        passed = passes(middle)
        low, high = np.where(passed, middle, low), np.where(passed, high, middle)
    edges = _flip_bits(low).view(x.dtype)
    edges = np.where(np.abs(edges) < _TINY, -_TINY * (low < 0), edges)
    return np.where(remote, np.sign(thresholds) * 1e30, edges).astype(x.dtype)


def _flip_bits(bits: NDArray) -> NDArray:
    """Turn floats' bits into integers that sort as the floats do, and back."""
    return np.where(bits < 0, np.iinfo(bits.dtype).min - bits, bits)


_GLANCE = 1 / 100  # the share of the work that a hasty search may take
_NEAR = 1.1  # hasty searches end when the distances that failed and succeeded are within this ratio
_ATTEMPTS = 3  # at a lower bound, when the radius stays open


class CellSearch:
    """Searches one point's `contests` in the cells from `low` to `high`. Costs are as in `trees_kernel`."""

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
