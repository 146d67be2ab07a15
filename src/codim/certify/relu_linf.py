"""The exact L∞ radius of a network with one hidden ReLU layer, by branch and bound on LPs."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.certify.halfspaces import halfspace_distance
from codim.certify.linear import box_around
from codim.certify.linf_relaxation import Ball, Network, Point, Program, Solution, never_reached
from codim.certify.linf_witness import Witness

NODES = 1000
_ENTRIES_A_NODE = 5000  # an LP costs one node, and one more for each so many entries of its matrix
_SHORTFALL = 5e-7  # the ball to be cleared falls short of the nearest error by this share
_WIDENINGS = 10  # of the ball, 16-fold each, while no error is known


def linf_radii(
    w1: NDArray,
    b1: NDArray,
    w2: NDArray,
    b2: NDArray,
    x: NDArray,
    y: NDArray,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    *,
    nodes: int = NODES,
    start: NDArray | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Lower (n,) and upper (n,) ends of the radius of the logits w2·relu(w1·x + b1) + b2, and witnesses (n, d).

    The radius is the least distance to a point between `low` and `high` where a rival's logit reaches the true
    one's. The ends agree to a relative 1e-6 if `nodes` a point suffice; with 0, no LP is solved. A witness has a
    rival strictly ahead, unless the rival only ties there. Where none is found, it is NaN and the upper end is inf,
    as is the lower end if none can exist. `start` (n, d) holds known errors, and NaN in the other rows.
    """
    network, (low, high) = Network(w1, b1, w2, b2), box_around(x, low, high)
    lower, upper, witness = np.zeros(len(x)), np.zeros(len(x)), x.copy()
    for row in np.flatnonzero((np.maximum(x @ w1.T + b1, 0) @ w2.T + b2).argmax(1) == y):
        point = Point(network, x[row], y[row], low[row], high[row])
        found = Witness(point)
        if start is not None and np.isfinite(start[row]).all():
            found.offer(start[row].clip(low[row], high[row]) - x[row])
        lower[row] = min(_lower_end(point, found, nodes), found.distance)
        upper[row], witness[row] = found.distance, found.error
    return lower, upper, witness


def _lower_end(point: Point, found: Witness, nodes: int) -> float:
    """A certified radius. Errors met on the way go to `found`."""
    rivals = np.flatnonzero(~never_reached(point))
    if not len(rivals):
        return np.inf
    rooms = np.maximum(point.high - point.x, point.x - point.low)
    widest = np.max(rooms[point.network.sizes.any(0)], initial=0)  # a ball this large holds the whole box
    lower = _cheap_radius(point, rivals, widest)
    if lower < np.inf:
        found.descend(lower or _unit_radius(point))
    search = _Search(point, found, nodes)
    for _ in range(_WIDENINGS):
        if not 0 < lower < found.boundary * (1 - _SHORTFALL) or search.nodes <= 0:
            break
        radius = min(widest, 16 * lower if found.boundary == np.inf else found.boundary * (1 - _SHORTFALL))
        lower = search.clear(rivals, lower, radius)
        if lower < radius:
            break
        if lower == widest:
            return np.inf
    return lower


def _unit_radius(point: Point) -> float:
    """A length on the network's own scale: about how far x lies from the units' kinks."""
    lengths = point.network.lengths
    distances = np.abs(point.z[lengths > 0]) / lengths[lengths > 0]
    return float(np.median(distances)) or 1.0 if len(distances) else 1.0


def _cheap_radius(point: Point, rivals: NDArray, widest: float) -> float:
    """The radius that `Ball.cheap_bound` certifies, which is inf if it clears the whole box."""

    def is_safe(radius: float) -> bool:
        nonlocal rivals
        threats = ~(Ball(point, radius).cheap_bound(rivals) > 0)
        if threats.any():  # only smaller balls follow, where the other rivals can't win either
            rivals = rivals[threats]
        return not threats.any()

    if not (Ball(point, 0).cheap_bound(rivals) > 0).all():
        return 0.0
    safe, radius = 0.0, min(_unit_radius(point), widest)
    for _ in range(3 * _WIDENINGS):
        if not is_safe(radius):
            return _bisect(is_safe, safe, radius)
        if radius == widest:
            return np.inf
        safe, radius = radius, min(16 * radius, widest)
    return safe


def _bisect(is_safe: Callable[[float], bool], safe: float, unsafe: float) -> float:
    while unsafe - safe > 1e-9 * unsafe and unsafe > 1e-300:
        middle = (safe + unsafe) / 2
        safe, unsafe = (middle, unsafe) if is_safe(middle) else (safe, middle)
    return safe


class _Node(NamedTuple):
    """The part of the ball where the units that have been split are on their `sides`."""

    bound: float
    order: int  # settles ties in the heap
    rival: int
    sides: NDArray  # (h,)
    slopes: NDArray  # (h,), which give the bound
    radius: float = np.nan  # of the ball in which its LP was solved
    split: int | None = None  # the unit to branch on

    def is_safe(self, ball: Ball) -> bool:
        return bool(ball.bound(self.rival, self.sides, self.slopes) > 0)


class _Search:
    """Lowest bound first, over all rivals at once. A nearer error shrinks the ball, and closed nodes stay closed."""

    ball: Ball

    def __init__(self, point: Point, found: Witness, nodes: int) -> None:
        self.point, self.found, self.nodes = point, found, nodes
        self.programs: dict[int, Program] = {}
        self.order = itertools.count()

    def clear(self, rivals: NDArray, safe: float, radius: float) -> float:
        """Try to prove that no error lies within `radius`; return the radius proved, which is at least `safe`."""
        self.ball, self.programs = Ball(self.point, radius), {}
        sides, stuck = np.zeros(len(self.point.z), np.int8), []
        heap = sorted(
            _Node(bound, next(self.order), rival, sides, self.point.a[rival] * self.ball.chord)
            for rival, bound in zip(rivals, self.ball.cheap_bound(rivals), strict=True)
            if not bound > 0
        )
        while heap and self.nodes > 0:
            node = heapq.heappop(heap)
            if node.radius != self.ball.radius:
                parts = [] if node.is_safe(self.ball) else [node.sides]
            elif node.split is None:  # only rounding keeps it open
                stuck.append(node)
                continue
            else:
                parts = [np.where(np.arange(len(sides)) == node.split, side, node.sides) for side in (-1, 1)]
            for part in parts:
                if not (child := self._solve(node.rival, part)).bound > 0:
                    heapq.heappush(heap, child)
        ball = self.ball
        for node in sorted(heap + stuck):
            if ball.radius > safe and not node.is_safe(ball):
                ball = Ball(self.point, self._safe_radius(node, safe, ball.radius))
        return max(safe, ball.radius)

    def _safe_radius(self, node: _Node, safe: float, unsafe: float) -> float:
        return _bisect(lambda radius: node.is_safe(Ball(self.point, radius)), safe, unsafe)

    def _solve(self, rival: int, sides: NDArray) -> _Node:
        point, ball, a = self.point, self.ball, self.point.a[rival]
        step, slopes = self._lowest(rival, *ball.slope_range(a, sides), ball.radius)
        bound, hidden = float(ball.bound(rival, sides, slopes)), point.z + point.network.w1 @ step
        # Terms with a > 0 are convex, so the LP has them exactly.
        gaps = -np.minimum(a, 0) * ball.gap * (sides == 0)
        split = int(gaps.argmax()) if gaps.any() else None
        if point.c[rival] + a @ hidden.clip(0) <= 1e-9 * abs(point.leads[rival]) and self.found.offer(step):
            self._polish(rival, hidden)
            if (radius := self.found.boundary * (1 - _SHORTFALL)) < ball.radius:
                self.ball, self.programs = Ball(point, radius), {}
        return _Node(bound, next(self.order), rival, sides, slopes, ball.radius, split)

    def _polish(self, rival: int, hidden: NDArray) -> None:
        """Find the nearest error whose concave terms keep the pieces of `hidden` (h,), by Newton's method."""
        point, ball, a = self.point, self.ball, self.point.a[rival]
        least, most = ball.slope_range(a, np.zeros(len(a)))
        least, most = (np.where(ball.unstable & (a < 0), a * (hidden > 0), end) for end in (least, most))
        radius = min(self.found.boundary, ball.radius)
        while self.nodes > 0:
            step, slopes = self._lowest(rival, least, most, radius)
            normal, lead = -slopes @ point.network.w1, point.c[rival] + slopes @ point.z
            root = halfspace_distance(normal, lead, ball.down, ball.up, np.inf) * (1 + 1e-8)
            if not 0 < root < ball.radius or abs(root - radius) < 5e-9 * radius or root < radius < self.found.boundary:
                self.found.offer(step)
                return
            radius = root

    def _lowest(self, rival: int, least: NDArray, most: NDArray, radius: float) -> Solution:
        if rival not in self.programs:
            self.programs[rival] = Program(self.ball, rival)
        self.nodes -= 1 + self.programs[rival].size // _ENTRIES_A_NODE
        return self.programs[rival].solve(least, most, radius)
