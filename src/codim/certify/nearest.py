"""The exact robustness radius of a nearest-neighbour classifier."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import daqp
import highspy
import numpy as np
from numpy.typing import NDArray

from codim.certify.linear import bisectors, halfspace_distance, most_promising
from codim.certify.radius import Radius
from codim.geometry.threat import Threat
from codim.kernels import for_each_block, thread_count
from codim.models.nearest_neighbor import NearestNeighbor
from codim.neighbors.search import BLOCK_ROWS, MOST_SCORES, NeighborSearch
from codim.points import as_labels, as_points
from codim.progress import Progress

TOLERANCE = 1e-10  # Absolute: callers scale their problems to about 1.
NEWTON_STEPS = 50
NARROW = 16
OUT_OF_REACH = 1e9  # Half-spaces that exclude each other meet this far out, or farther, once they are rounded.


class SolverError(RuntimeError):
    """A solver gave no answer that can be trusted."""


class Polyhedron(NamedTuple):
    """The steps δ (d,) with normals·δ ≥ offsets and low ≤ δ ≤ high. The box holds 0."""

    normals: NDArray  # (m, d), of unit length
    offsets: NDArray
    low: NDArray
    high: NDArray

    def floor(self, weights: NDArray, norm: float) -> float:
        """The distance to a blend of the half-spaces: a lower bound for any `weights` (m,) ≥ 0."""
        return halfspace_distance(weights @ self.normals, weights @ self.offsets, self.low, self.high, norm)


def shortest_step(region: Polyhedron, norm: float) -> tuple[NDArray, NDArray] | None:
    """The shortest step (d,) into `region` and its dual weights (m,), or None if the region is empty."""
    step = np.zeros(len(region.low))
    if np.all(region.offsets <= 0):
        return step, np.zeros(len(region.offsets))
    # Leave out the coordinates that can't move in any direction that helps.
    helps = (region.normals > 0).any(axis=0) & (region.high > 0)
    helps |= (region.normals < 0).any(axis=0) & (region.low < 0)
    if not helps.any():
        return None
    reduced = Polyhedron(region.normals.compress(helps, 1), region.offsets, region.low[helps], region.high[helps])
    found = _shortest_l2(reduced) if norm == 2 else _shortest_linf(reduced)
    if found is None:
        return None
    step[helps], weights = found
    return step, weights


def _shortest_l2(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    normals, offsets, low, high = region
    boxed = np.isfinite(low).any() or np.isfinite(high).any()
    if not boxed:  # The step then lies in the normals' span, so m variables do.
        triangle = np.asarray(np.linalg.qr(normals.T, mode="r"))
        normals, low, high = triangle.T.copy(), low[:0], high[:0]
    count, width = normals.shape
    upper, lower = np.append(high, np.full(count, np.inf)), np.append(low, offsets)
    step, _, flag, info = daqp.solve(
        np.eye(width), np.zeros(width), normals, upper, lower, primal_tol=TOLERANCE, sing_tol=1e-14
    )
    # DAQP can take a thin wedge for an empty set, whereas the LPs prove emptiness by their duals.
    if flag == -1 and _shortest_linf(region) is None:
        return None
    if flag != 1:
        raise SolverError(f"DAQP ended with flag {flag}")
    weights = np.maximum(-info["lam"][-count:], 0)
    return step if boxed else weights @ region.normals, weights


def _shortest_linf_narrow(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    """A shortcut for few coordinates, where setting HiGHS up costs most: the whole LP in (δ, radius) by DAQP.

    None unless the step is feasible and the duals prove it shortest.
    """
    normals, offsets, low, high = region
    count, width = normals.shape
    rows = np.zeros((2 * width + count, width + 1))
    rows[:, :-1], rows[:-count, -1] = np.vstack([np.eye(width), -np.eye(width), normals]), 1
    upper = np.append(high, np.full(1 + len(rows), np.inf))
    lower = np.concatenate([low, np.zeros(1 + 2 * width), offsets])
    values, _, flag, info = daqp.solve(None, np.eye(width + 1)[-1], rows, upper, lower, primal_tol=TOLERANCE)
    if flag != 1:
        return None
    step, weights = values[:-1], np.maximum(-info["lam"][-count:], 0)
    gap = abs(np.abs(step).max() - region.floor(weights, np.inf))
    return (step, weights) if max(gap, np.max(offsets - normals @ step)) <= TOLERANCE else None


def _shortest_linf(region: Polyhedron) -> tuple[NDArray, NDArray] | None:
    """Newton's method on the radius: maximise the least slack within it, then raise it to the duals' floor.

    With the radius fixed, ball and box are plain bounds, so the LP has m rows rather than m + 2d.
    """
    count, width = region.normals.shape
    if width <= NARROW and (found := _shortest_linf_narrow(region)):
        return found
    solver = _slack_program(region)
    columns = np.arange(width, dtype=np.int32)
    radius = region.floor(np.eye(count)[np.argmax(region.offsets)], np.inf)
    for _ in range(NEWTON_STEPS):
        if radius > OUT_OF_REACH:
            return None
        solver.changeColsBounds(width, columns, region.low.clip(-radius), region.high.clip(max=radius))
        if solver.run() == highspy.HighsStatus.kError:
            # HiGHS refuses a thread count that differs from that of an earlier use in this thread.
            solver.setOptionValue("threads", 0)
            solver.run()
        if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise SolverError(f"HiGHS ended with {solver.getModelStatus().name}")
        solution = solver.getSolution()
        values, weights = np.array(solution.col_value), np.maximum(solution.row_dual, 0)
        previous, radius = radius, region.floor(weights, np.inf)
        if values[-1] >= -TOLERANCE or radius <= previous:  # The second: HiGHS's own tolerance is reached.
            return values[:-1], weights
    raise SolverError(f"the L∞ radius still moved after {NEWTON_STEPS} steps")


def _slack_program(region: Polyhedron) -> highspy.Highs:
    """Maximise t subject to normals·δ − t ≥ offsets. The last variable is t."""
    count, width = region.normals.shape
    solver = highspy.Highs()
    options: dict[str, bool | int | float | str] = {
        "output_flag": False,
        "threads": 1,
        "presolve": "off",
        "simplex_scale_strategy": 0,
        "small_matrix_value": 1e-12,
        "primal_feasibility_tolerance": TOLERANCE,
        "dual_feasibility_tolerance": TOLERANCE,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    matrix = np.column_stack([region.normals, np.full(count, -1.0)])
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(count))
    solver.addVars(width + 1, np.append(region.low, -np.inf), np.append(region.high, np.inf))
    solver.changeColCost(width, -1)
    solver.addRows(count, region.offsets, np.full(count, np.inf), len(rows), starts, columns, matrix[rows, columns])
    return solver


class FirstFloors:
    """Floors from bisectors: to reach a target t's cell, x must cross t's bisector with its nearest training point g.

    That takes at least (‖x − t‖² − ‖x − g‖²) / (2‖t − g‖_q), where q is the dual norm.
    """

    def __init__(self, search: NeighborSearch, low: NDArray, high: NDArray, norm: float) -> None:
        self._screen, self._low, self._high, self._norm = search.screen(), low, high, norm
        self._least, self._most = (search.points.min(axis=0).astype(float), search.points.max(axis=0).astype(float))

    def __call__(self, x: NDArray, nearest: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield, for each row of `x` (n, d) and its `nearest` training point (n, d), the floors (N,), and
        scores (N,) that order the training points roughly by their distance from it.
        """
        unit = self._screen.unit
        scores, shifts = self._screen.scores(x)
        shifts -= np.square((x - nearest) / unit).sum(axis=1)
        spans = self._l2_spans(nearest) if self._norm == 2 else self._l1_spans(x, nearest)
        for score, shift, span in zip(scores, shifts, spans, strict=True):
            floors = np.maximum(score + shift, 0)
            floors /= span
            floors *= unit / 2
            yield floors, score

    def _l2_spans(self, nearest: NDArray) -> Iterator[NDArray]:
        """Upper bounds on ‖t − g‖₂ / unit."""
        return (np.sqrt(shift - score) for score, shift in zip(*self._screen.upper_scores(nearest), strict=True))

    def _l1_spans(self, x: NDArray, nearest: NDArray) -> Iterator[NDArray]:
        """Upper bounds on ‖t − g‖₁ / unit, less the terms in which the box stops x from following t − g.

        Each term is convex in t, so it lies below its chord over the training set's range. The chords' sum
        is linear, and nearly tight for images, whose pixels are mostly at one end of that range.
        """
        at_least = (nearest - self._least) * (x > self._low)
        at_most = (self._most - nearest) * (x < self._high)
        scores, shifts = self._screen.linear_scores((at_most - at_least) / (self._most - self._least), self._least)
        shifts += at_least.sum(axis=1) / self._screen.unit
        return (shift - score for score, shift in zip(scores, shifts, strict=True))


# One point's distance to the nearest Voronoi cell of another class (Wang et al. 2019).
#
# A *target* is a training point of another class, and a *guard* is one of the point's own class. The point is
# misclassified wherever some target is nearer than every guard.


FIRST_GUARDS = 16
NEW_GUARDS = 8  # The most that one round adds.
# These three are shares of the distance to the target.
NUDGE = 1e-8  # How far a witness passes each bisector.
WIDEST_GAP = 1e-5  # Between a radius and its witness's distance.
SAME_RADIUS = 1e-10
EPS = float(np.finfo(float).eps)


class Crossing(NamedTuple):
    """A lower bound on the distance to a target's cell, and a point (d,) in the cell about that far away."""

    radius: float
    witness: NDArray
    target: int


class Guards:
    """One class of the training `points` (N, d), given by its rows `members`."""

    def __init__(self, points: NDArray, members: NDArray) -> None:
        self.members = members
        self._search = NeighborSearch(points[members])

    def near(self, point: NDArray) -> NDArray:
        """The training indices of the few members nearest to `point` (d,)."""
        return self.members[self._search.nearest(point[None], min(NEW_GUARDS, len(self.members)))[0]]


class CellSearch:
    """The search around one correctly classified `x` (d,), within the box from `low` to `high` (d,)."""

    def __init__(self, points: NDArray, guards: Guards, x: NDArray, low: NDArray, high: NDArray, norm: float) -> None:
        self.points, self.guards, self.x, self.low, self.high, self.norm = points, guards, x, low, high, norm
        self._room = low - x, high - x
        self._known = guards.members[:0]

    def nearest_crossing(self, floors: NDArray, scores: NDArray) -> Crossing | None:
        """Visit targets by rising lower bound, from what `FirstFloors` gives. Overwrites `floors`."""
        members = self.guards.members
        first = members[np.argpartition(scores[members], min(FIRST_GUARDS, len(members) - 1))[:FIRST_GUARDS]]
        self._known = first[np.argsort(scores[first])]
        floors[members] = np.inf
        guards_used = np.zeros(len(floors), np.int32)
        best, cutoff = None, np.inf
        while True:
            target = most_promising(
                self.points, self.x, *self._room, self.norm, self._known, floors, guards_used, cutoff
            )
            if target < 0:
                return best
            floors[target] = np.inf
            if crossing := self._cross_into(target, cutoff):
                best, cutoff = crossing, crossing.radius * (1 - SAME_RADIUS)

    def _cross_into(self, target: int, cutoff: float) -> Crossing | None:
        """The way into one cell, if it is shorter than `cutoff`. Adds guards as they get in the way."""
        point = self.points[target]
        scale = float(np.linalg.norm(point - self.x))
        if scale == 0:
            return Crossing(0.0, self.x, target)
        ties_allowed = False
        while True:
            guards, region, nudges = self._region(target, self._known, scale, ties_allowed)
            found = shortest_step(region._replace(offsets=region.offsets + nudges), self.norm)
            if found is None:
                if np.all((self.low <= point) & (point <= self.high)):
                    raise SolverError("a cell that holds its own target was reported empty")
                if ties_allowed:
                    return None
                ties_allowed = True  # The cell may still touch the box, where the tie rule decides.
                continue
            step, weights = found
            # The radius comes from the duals alone, so a solver's error can't make it too large.
            radius = scale * region.floor(weights, self.norm)
            if radius >= cutoff:
                return None
            witness = np.clip(self.x + scale * step, self.low, self.high)
            unseen = np.setdiff1d(self.guards.near(witness), self._known, assume_unique=True)
            guards, rest, rest_nudges = self._region(target, unseen, scale, ties_allowed)
            in_the_way = guards[rest.normals @ step < rest.offsets + rest_nudges / 2]
            if len(in_the_way) == 0:
                gap = abs(np.linalg.norm(witness - self.x, self.norm) - radius)
                if not gap <= scale * max(WIDEST_GAP, 100 * nudges.max(initial=0)):
                    raise SolverError(f"a radius and its witness's distance differ by {gap:g}")
                return Crossing(radius, witness, target)
            self._known = np.append(self._known, in_the_way)

    def _region(
        self, target: int, guards: NDArray, scale: float, ties_allowed: bool
    ) -> tuple[NDArray, Polyhedron, NDArray]:
        """The guards (m,) that differ from the target, the steps that beat them, and the nudges (m,).

        Lengths are in units of `scale`.
        """
        normals, offsets = bisectors(self.points, self.x, target, guards)
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
        if not lengths.all():
            guards, normals, offsets, lengths = (part[lengths > 0] for part in (guards, normals, offsets, lengths))
        normals /= lengths[:, None]
        # A nudge must outlast the rounding of the witness and of the classifier's squared distances,
        # and yet leave the target itself inside.
        rounding = EPS * (2 * (np.abs(normals) @ np.abs(self.x)) / scale + 16 * scale / lengths)
        nudges = np.minimum(NUDGE + rounding, lengths / scale / 4)
        if ties_allowed:
            nudges[guards > target] = 0
        low, high = self._room
        return guards, Polyhedron(normals, offsets / lengths / scale, low / scale, high / scale), nudges


def neighbor_radius(nn: NearestNeighbor, x: NDArray, y: Any, threat: Threat) -> Radius:
    """Find the radii of `x` (n, ...) with labels `y` (n,). A training point with two labels is wrong for both."""
    rows = as_points(x, "x", nn.search.width)
    y = as_labels(y, "y", len(rows))
    if unknown := set(y.tolist()) - set(nn.labels.tolist()):
        raise ValueError(f"y holds the label {unknown.pop()!r}, which no training point has")
    nearest = nn.search.nearest(rows)[:, 0]
    correct = nn.labels[nearest] == y
    radius = np.where(correct, np.inf, 0.0)
    found = Radius(radius, radius, rows.astype(float), np.where(correct, "unreachable", "misclassified"))
    errors: dict[int, str] = {}
    if correct.any() and np.any(nn.labels != nn.labels[0]):
        targets = _cross(nn, found, nearest, np.flatnonzero(correct), threat, errors)
        _check_witnesses(nn, found, y, targets, errors)
    if errors:
        found.status[list(errors)], radius[list(errors)] = "failed", np.inf
        message = f"{len(errors)} of {len(y)} points have no radius. Row {min(errors)}: {errors[min(errors)]}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    found.witness[radius == np.inf] = np.nan
    return Radius(np.where(found.failed, 0, radius), radius, found.witness.reshape(x.shape), found.status)


def _cross(
    nn: NearestNeighbor, found: Radius, nearest: NDArray, rows: NDArray, threat: Threat, errors: dict[int, str]
) -> NDArray:
    """Move the witnesses in `rows` into their nearest wrong cells. Returns the cells' indices (n,), or −1."""
    targets = np.full(len(nearest), -1)
    # Moving along a column that is constant in the training set never helps.
    points, varies = nn.search.points, nn.search.varies
    if not varies.any():  # All the training points are one, under several labels.
        found.lower[rows], targets[rows] = 0, np.argmax(nn.labels != nn.labels[0])
        return targets
    low, high = (np.broadcast_to(side, varies.shape)[varies] for side in threat.bounds or (-np.inf, np.inf))
    first_floors = FirstFloors(nn.search, low, high, threat.norm)
    labels = nn.labels[nearest]
    guards = {label: Guards(points, np.flatnonzero(nn.labels == label)) for label in set(labels[rows])}
    rows = rows[np.argsort(labels[rows], kind="stable")]  # One class's guards then stay in the cache.
    progress = Progress("radii", len(rows))

    def work(block: slice) -> None:
        batch = rows[block]
        starts = found.witness[batch].compress(varies, axis=1)
        all_floors = first_floors(starts, points[nearest[batch]].astype(float))
        for row, x, (floors, scores) in zip(batch, starts, all_floors, strict=True):
            least, most = (side[varies] for side in threat.box(found.witness[row]))
            search = CellSearch(points, guards[labels[row]], x, least, most, threat.norm)
            try:
                if crossing := search.nearest_crossing(floors, scores):
                    found.lower[row], found.witness[row, varies], targets[row] = crossing
            except SolverError as error:
                errors[row] = str(error)
            progress.advance()

    size = min(BLOCK_ROWS, 1 + MOST_SCORES // len(points), math.ceil(len(rows) / thread_count()))
    for_each_block(work, len(rows), size, progress)
    return targets


def _check_witnesses(nn: NearestNeighbor, found: Radius, y: NDArray, targets: NDArray, errors: dict[int, str]) -> None:
    """Give the classifier itself the last word."""
    rows = np.flatnonzero(targets >= 0)
    found.status[rows] = "ok"
    points = nn.search.points
    for row in rows[nn.predict(found.witness[rows]) == y[rows]]:
        if (points[nn.labels == y[row]] == points[targets[row]]).all(axis=1).any():
            found.status[row] = "ambiguous"
        else:
            errors[row] = "the classifier did not misclassify the witness"
