"""The exact L∞ radius of a network with one hidden ReLU layer, by branch and bound on linear programs."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.certify.linear import ROUNDING, box_around, halfspace_distance
from codim.certify.relu_linf_bounds import Ball, Network, Point, Program, Ranges, Solution, never_reached
from codim.kernels import for_each_block
from codim.progress import Progress

_STEPS, _MOST_RIVALS = 60, 10
_PUSHES = 2.0 ** np.arange(-52, -9, 2)  # past the boundary, as shares of the step


class Witness:
    def __init__(self, point: Point) -> None:
        self.point = point
        self.error = np.full(len(point.x), np.nan)
        self.distance = np.inf  # to `error`, which lies a little past the boundary
        self.boundary = np.inf  # the distance at which a rival draws level on the way there
        self._rank = np.inf, True

    def offer(self, step: NDArray) -> bool:
        """Pull x + `step` (d,) back to the boundary if it is an error, and keep it if it is the nearest so far."""
        point, radius = self.point, np.abs(step).max()
        # A coordinate that the box has stopped need not retreat before the others have come down to it.
        stopped = (step <= (point.low - point.x) * (1 - 1e-12)) | (step >= (point.high - point.x) * (1 - 1e-12))
        step = np.where(stopped, np.sign(step) * radius, step)
        near, far = 0.0, 1 + 1e-9
        if not self._leads(self._point_after(far * step)).min() <= 0:
            return False
        if self._leads(point.x).min() <= 0:
            far = 0.0
        while far - near > 1e-9 * far and far > 1e-30:
            middle = (near + far) / 2
            near, far = (near, middle) if self._leads(self._point_after(middle * step)).min() <= 0 else (middle, far)
        errors = self._point_after(np.append(far + _PUSHES, far)[:, None] * step)
        leads, doubts = self._leads(errors), self._doubts(errors)
        ahead = (leads < -doubts).any(1)
        tied = not ahead.any()
        if tied and far > 0 and not (doubts[-1] < 1e-6 * point.leads)[leads[-1] <= 0].any():
            return False  # so far out that rounding alone can wipe out the lead
        rank = far * radius * (1 + 1e-7 * tied), tied  # of two errors equally near, take one with a rival ahead
        if rank >= self._rank:
            return False
        self._rank, self.boundary, self.error = rank, far * radius, errors[-1 if tied else ahead.argmax()]
        self.distance = np.abs(self.error - point.x).max()
        return True

    def descend(self, radius: float) -> None:
        """Sign-gradient descent on the likeliest rivals' leads, in balls that grow from `radius` until one errs."""
        point, network = self.point, self.point.network
        steepness = np.abs((point.a * np.where(point.z > 0, 1, 0.1)) @ network.w1).sum(1)
        rivals = np.argsort(point.leads / (steepness + 1e-100 * point.leads + 1e-300), kind="stable")[:_MOST_RIVALS]
        a, c, down, up = point.a[rivals], point.c[rivals], point.low - point.x, point.high - point.x
        steps, radii = np.zeros((len(a), len(point.x))), np.full((len(a), 1), radius)
        errors, nearest = steps.copy(), np.full(len(a), np.inf)
        hidden = point.z + np.zeros_like(a)
        for pace in np.geomspace(1, 0.01, _STEPS):
            # A softened kink lets units that are off pull too.
            slopes = 0.5 + np.arctan2(hidden, 0.05 * pace * radii * network.lengths) / np.pi
            steps -= pace * radii * np.sign((a * slopes) @ network.w1)
            steps = steps.clip(np.maximum(down, -radii), np.minimum(up, radii))
            hidden = point.z + steps @ network.w1.T
            wrong = c + (a * hidden.clip(0)).sum(1) <= 0
            nearer = wrong & (radii[:, 0] < nearest)
            errors[nearer], nearest[nearer] = steps[nearer], radii[nearer, 0]
            change = np.where(wrong, 1 / (1 + pace / 2), 1 + np.where(nearest < np.inf, pace, 1) / 2)
            grown = np.minimum(radii * change[:, None], 1.1 * nearest.min())
            steps, radii = steps * (grown / radii), grown
        for rival in np.argsort(nearest, kind="stable")[:2]:
            self.offer(errors[rival])

    def _point_after(self, steps: NDArray) -> NDArray:
        return np.minimum(np.maximum(self.point.x + steps, self.point.low), self.point.high)

    def _leads(self, points: NDArray) -> NDArray:
        """The true logit less each rival's (..., rivals)."""
        network = self.point.network
        return np.maximum(points @ network.w1.T + network.b1, 0) @ self.point.a.T + self.point.c

    def _doubts(self, points: NDArray) -> NDArray:
        """How far rounding could move the leads (m, rivals) at `points` (m, d)."""
        network, label = self.point.network, self.point.label
        noise = ROUNDING * (np.abs(points) @ network.sizes.T + np.abs(network.b1))
        noise *= points @ network.w1.T + network.b1 > -noise
        noise = noise @ np.abs(network.w2.T) + ROUNDING * np.abs(network.b2)
        return np.delete(noise + noise[:, [label]], label, 1)


NODES = 1000
_ENTRIES_A_NODE = 5000  # an LP costs one node, and one more for each so many entries of its matrix
_SHORTFALL = 5e-7  # the ball to be cleared falls short of the nearest error by this share
_GAIN = 0.3  # a node is solved again, not split, if narrower ranges take this share off its bound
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
    progress: Progress | None = None,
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
    correct = (np.maximum(x @ w1.T + b1, 0) @ w2.T + b2).argmax(1) == y
    progress = progress or Progress("radii", len(x))
    progress.advance(int((~correct).sum()))

    def work(_: slice) -> None:
        for row in np.flatnonzero(correct):
            point = Point(network, x[row], y[row], low[row], high[row])
            found = Witness(point)
            if start is not None and np.isfinite(start[row]).all():
                found.offer(start[row].clip(low[row], high[row]) - x[row])
            lower[row] = min(_lower_end(point, found, nodes, progress), found.distance)
            upper[row], witness[row] = found.distance, found.error
            progress.advance()

    # In a thread of its own, since HiGHS keeps its thread count for any later use in the same thread.
    for_each_block(work, 1, 1, progress)
    return lower, upper, witness


def _lower_end(point: Point, found: Witness, nodes: int, progress: Progress) -> float:
    """A certified radius. Errors met on the way go to `found`."""
    rivals = np.flatnonzero(~never_reached(point))
    if not len(rivals):
        return np.inf
    rooms = np.maximum(point.high - point.x, point.x - point.low)
    widest = np.max(rooms[point.network.sizes.any(0)], initial=0)  # a ball this large holds the whole box
    lower = _cheap_radius(point, rivals, widest)
    if lower < np.inf:
        found.descend(lower or _unit_radius(point))
    search = _Search(point, found, nodes, progress)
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
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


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
    """A rival's errors whose units are within `ranges`."""

    bound: float
    order: int  # settles ties in the heap
    rival: int
    ranges: Ranges
    slopes: NDArray  # (h,), which give the bound
    radius: float = np.nan  # of the ball in which another LP would gain too little

    def bound_in(self, ball: Ball) -> float:
        ranges = self.ranges.within(ball.ranges)
        if (ranges.least > ranges.most + ball.noise).any():
            return np.inf
        return float(ball.bound(self.rival, ranges, self.slopes.clip(*ball.slope_range(self.rival, ranges))))


class _Search:
    """Branch and bound over all rivals, lowest bound first. A nearer error shrinks the ball, and reopens no node."""

    ball: Ball

    def __init__(self, point: Point, found: Witness, nodes: int, progress: Progress) -> None:
        self.point, self.found, self.nodes, self.progress = point, found, nodes, progress
        self.programs: dict[int, Program] = {}
        self.order = itertools.count()

    def clear(self, rivals: NDArray, safe: float, radius: float) -> float:
        """Try to prove that no error lies within `radius`; return the radius proved, which is at least `safe`."""
        self.ball, self.programs, stuck = Ball(self.point, radius), {}, []
        heap = sorted(
            _Node(bound, next(self.order), rival, self.ball.ranges, self.point.a[rival] * self.ball.ranges.chord())
            for rival, bound in zip(rivals, self.ball.cheap_bound(rivals), strict=True)
            if not bound > 0
        )
        while heap and self.nodes > 0:
            node = heapq.heappop(heap)
            gaps = self._gaps(node.rival, node.ranges)
            if node.radius != self.ball.radius:
                parts = [node]
            elif gaps.any():
                parts = [node._replace(ranges=half) for half in node.ranges.halves(int(gaps.argmax()))]
            else:  # only rounding keeps it open
                stuck.append(node)
                continue
            for part in parts:
                if not part.bound_in(self.ball) > 0 and not (child := self._solve(part)).bound > 0:
                    heapq.heappush(heap, child)
        ball = self.ball
        for node in sorted(heap + stuck):
            if ball.radius > safe and not node.bound_in(ball) > 0:
                ball = Ball(self.point, self._safe_radius(node, safe, ball.radius))
        return max(safe, ball.radius)

    def _safe_radius(self, node: _Node, safe: float, unsafe: float) -> float:
        return _bisect(lambda radius: node.bound_in(Ball(self.point, radius)) > 0, safe, unsafe)

    def _gaps(self, rival: int, ranges: Ranges) -> NDArray:
        """How far each chord (h,) can lie under its term. Terms with a > 0 are convex, so the LP has them exactly."""
        return np.minimum(self.point.a[rival], 0) * np.minimum(ranges.least, 0) * ranges.chord()

    def _solve(self, node: _Node) -> _Node:
        point, ball, rival, ranges = self.point, self.ball, node.rival, node.ranges.within(self.ball.ranges)
        step, slopes = self._lowest(rival, *ball.slope_range(rival, ranges), ball.radius)
        bound, hidden = float(ball.bound(rival, ranges, slopes)), point.z + point.network.w1 @ step
        if point.c[rival] + point.a[rival] @ hidden.clip(0) <= 1e-9 * point.leads[rival] and self.found.offer(step):
            self._polish(rival, hidden)
            if (radius := self.found.boundary * (1 - _SHORTFALL)) < ball.radius:
                self.ball, self.programs = Ball(point, radius), {}
        node = _Node(bound, next(self.order), rival, ranges, slopes, ball.radius)
        if bound < 0 and len(units := np.flatnonzero(self._gaps(rival, ranges))):
            node = node._replace(ranges=ball.narrow_ranges(ranges, units, slopes, bound))
            if (raised := node.bound_in(ball)) > bound * (1 - _GAIN) or not self._gaps(rival, node.ranges).any():
                node = node._replace(bound=raised, radius=np.nan)
        return node

    def _polish(self, rival: int, hidden: NDArray) -> None:
        """Find the nearest error whose concave terms keep the pieces of `hidden` (h,), by Newton's method."""
        point, ball, a = self.point, self.ball, self.point.a[rival]
        least, most = ball.slope_range(rival, ball.ranges)
        least, most = (np.where(ball.unstable & (a < 0), a * (hidden > 0), end) for end in (least, most))
        radius = min(self.found.boundary, ball.radius)
        while self.nodes > 0:
            step, slopes = self._lowest(rival, least, most, radius)
            normal, lead = -slopes @ point.network.w1, point.c[rival] + slopes @ point.z
            root = halfspace_distance(normal, lead, ball.down, ball.up, np.inf) * (1 + 1e-7)
            if not 0 < root < ball.radius or abs(root - radius) < 5e-8 * radius or root < radius < self.found.boundary:
                self.found.offer(step)
                return
            radius = root

    def _lowest(self, rival: int, least: NDArray, most: NDArray, radius: float) -> Solution:
        self.progress.advance(0)
        if rival not in self.programs:
            self.programs[rival] = Program(self.ball, rival)
        self.nodes -= 1 + self.programs[rival].entries // _ENTRIES_A_NODE
        return self.programs[rival].solve(least, most, radius)
