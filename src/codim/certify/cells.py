"""One point's distance to the nearest Voronoi cell of another class (Wang et al. 2019).

A *target* is a training point of another class, and a *guard* is one of the point's own class. The point
is misclassified wherever some target is nearer than every guard.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codim.certify.polyhedra import Polyhedron, SolverError, shortest_step
from codim.engines.halfspaces import bisectors, most_promising
from codim.neighbors.search import NeighborSearch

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
