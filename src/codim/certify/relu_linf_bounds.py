"""Lower bounds on the true class's lead in an L∞ ball, for a network with one hidden ReLU layer.

The lead over a rival is c + Σ aᵢ·relu(yᵢ), with y = z + Wδ. Put a line under each term, and the least value of their
sum has a closed form. HiGHS only proposes the lines' slopes, so no bound depends on its tolerances.
"""

from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from codim.certify.linear import ROUNDING

_PENALTY = 100.0  # for leaving a branch's side, in units of the largest term; it keeps every program feasible
_OPTIONS: dict[str, bool | int | float | str] = {
    "output_flag": False,
    "threads": 1,
    "presolve": "off",
    "simplex_scale_strategy": 0,
    "simplex_iteration_limit": 10_000,
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-10,
}


class Network:
    def __init__(self, w1: NDArray, b1: NDArray, w2: NDArray, b2: NDArray) -> None:
        self.w1, self.b1, self.w2, self.b2 = w1, b1, w2, b2
        self.sizes = np.abs(w1)
        self.lengths = self.sizes.sum(1)


class Point:
    """The network around x (d,), which has the label `label` and stays between `low` (d,) and `high` (d,)."""

    def __init__(self, network: Network, x: NDArray, label: int, low: NDArray, high: NDArray) -> None:
        self.network, self.x, self.label, self.low, self.high = network, x, label, low, high
        self.z = network.w1 @ x + network.b1
        self.noise = ROUNDING * (network.sizes @ np.abs(x) + np.abs(network.b1))
        self.a = np.delete(network.w2[label] - network.w2, label, 0)  # (rivals, h)
        self.c = np.delete(network.b2[label] - network.b2, label)
        self.leads = self.c + self.a @ self.z.clip(0)


class Ranges(NamedTuple):
    """Bounds (h,) on the units' inputs y."""

    least: NDArray
    most: NDArray

    def within(self, other: Ranges) -> Ranges:
        return Ranges(np.maximum(self.least, other.least), np.minimum(self.most, other.most))

    def halves(self, unit: int) -> tuple[Ranges, Ranges]:
        """The part where `unit` is off, and the part where it is on."""
        least, most = self.least.copy(), self.most.copy()
        least[unit] = most[unit] = 0
        return Ranges(self.least, most), Ranges(least, self.most)

    def unstable(self) -> NDArray:
        return (self.least < 0) & (self.most > 0)

    def chord(self) -> NDArray:
        """The slope of relu from one end to the other."""
        return np.divide(self.most, self.most - self.least, out=(self.most > 0) * 1.0, where=self.unstable())


class Ball:
    """The steps of at most `radius` that stay in the box, and the range of each unit over them."""

    def __init__(self, point: Point, radius: float) -> None:
        self.point, self.radius, network = point, radius, point.network
        self.down, self.up = np.maximum(point.low - point.x, -radius), np.minimum(point.high - point.x, radius)
        shift, spread = network.w1 @ ((self.up + self.down) / 2), network.sizes @ ((self.up - self.down) / 2)
        self.ranges = Ranges(point.z + shift - spread, point.z + shift + spread)
        self.unstable, self.noise = self.ranges.unstable(), point.noise + 2 * ROUNDING * spread

    def bound(self, rivals: int | NDArray, ranges: Ranges, slopes: NDArray) -> NDArray:
        """A lower bound on the lead where the units are within `ranges`, for any `slopes` (h,) or (rivals, h)."""
        point, a, (least, most) = self.point, self.point.a[rivals], ranges
        # Each line is lowered until it touches its term, which happens at an end or at the kink.
        heights = [a * np.maximum(y, 0) + slopes * (point.z - y) for y in (least, most, least.clip(0).clip(max=most))]
        gradient = slopes @ point.network.w1
        fall = np.minimum(gradient * self.down, gradient * self.up).sum(-1)
        doubt = (np.abs(slopes) + np.abs(a) * (most > -self.noise)) @ self.noise + ROUNDING * np.abs(point.c[rivals])
        return point.c[rivals] + np.min(heights, 0).sum(-1) + fall - doubt

    def cheap_bound(self, rivals: NDArray) -> NDArray:
        """The better of Wong and Kolter's bound and of the same with slopes that suit the box."""
        point, a = self.point, self.point.a[rivals]
        spread = self.radius * point.network.lengths
        choices = Ranges(point.z - spread, point.z + spread), self.ranges
        return np.maximum(*(self.bound(rivals, self.ranges, a * ranges.chord()) for ranges in choices))

    def slope_range(self, rival: int, ranges: Ranges) -> tuple[NDArray, NDArray]:
        """The slopes (h,) worth trying: the chord's, any tangent's if a > 0, and steeper ones on a side ruled out."""
        a = self.point.a[rival]
        convex, chord = ranges.unstable() & (a > 0), a * ranges.chord()
        least = np.where(self.unstable & (ranges.least >= 0), -np.inf, np.where(convex, 0, chord))
        return least, np.where(self.unstable & (ranges.most <= 0), np.inf, np.where(convex, a, chord))

    def narrow_ranges(self, ranges: Ranges, units: NDArray, slopes: NDArray, bound: float) -> Ranges:
        """Ranges of `units` that hold for all errors, which lie where the lines' sum is within −`bound` of its least.

        From the lowest corner, each coordinate can cross the ball at a cost: a fractional knapsack for each unit.
        """
        w1 = self.point.network.w1
        gradient = slopes @ w1
        corner, across = np.where(gradient > 0, [self.down, self.up - self.down], [self.up, self.down - self.up])
        costs, gains = gradient * across, w1[units] * across
        # Nothing may be free, and the budget pays for that.
        costs, budget = np.maximum(costs, -1e-12 * bound), -bound * (1 + 1e-12 * len(costs))
        rates = gains / costs
        order, rows = rates.argsort(1), np.arange(len(units))
        changes = []
        for sign, best_first in (-1, order), (1, order[:, ::-1]):
            spent = costs[best_first].cumsum(1) > budget
            price = np.where(spent[:, -1], sign * rates[rows, best_first[rows, spent.argmax(1)]], 0).clip(0)
            # The knapsack's dual, which is a bound at any price.
            changes.append(price * budget + (sign * gains - price[:, None] * costs).clip(0).sum(1) + self.noise[units])
        least, most, at_corner = ranges.least.copy(), ranges.most.copy(), self.point.z[units] + w1[units] @ corner
        least[units], most[units] = at_corner - changes[0], at_corner + changes[1]
        return ranges.within(Ranges(least, most))


def never_reached(point: Point) -> NDArray:
    """Which rivals (rivals,) stay behind by interval arithmetic alone, even in a box without ends."""
    w1, down, up = point.network.w1, point.low - point.x, point.high - point.x
    rise = (w1 * np.where(w1 > 0, up, np.where(w1 < 0, down, 0))).sum(1) * (1 + ROUNDING)
    fall = (w1 * np.where(w1 > 0, down, np.where(w1 < 0, up, 0))).sum(1) * (1 + ROUNDING)
    least, most = (point.z - point.noise + fall).clip(0), (point.z + point.noise + rise).clip(0)
    terms = point.a * np.where(point.a < 0, most, least)
    return point.c + terms.sum(1) > ROUNDING * (np.abs(point.c) + np.abs(terms).sum(1))


class Solution(NamedTuple):
    step: NDArray  # (d,)
    slopes: NDArray  # (h,)


class Program:
    """The LP for the best slopes: the big-M program of one rival in one ball, with its binaries relaxed or fixed.

    Each unstable unit has a row yᵢ = pᵢ − qᵢ with pᵢ, qᵢ ≥ 0, whose costs are the ends of its range of slopes.
    Variables, rows and costs are all scaled to about 1.
    """

    def __init__(self, ball: Ball, rival: int) -> None:
        self.ball, self.a, w1 = ball, ball.point.a[rival], ball.point.network.w1
        self.units = np.flatnonzero(ball.unstable & (self.a != 0))
        self.room, spreads = np.maximum(ball.up, -ball.down), ball.ranges.most - ball.ranges.least
        self.scale = np.max(np.abs(self.a) * spreads * (ball.ranges.most > 0), initial=1e-300)
        self.spreads, count = spreads[self.units], len(self.units)
        self.solver = highspy.Highs()
        for name, value in _OPTIONS.items():
            self.solver.setOptionValue(name, value)
        matrix = np.hstack([w1[self.units] * self.room / self.spreads[:, None], -np.eye(count), np.eye(count)])
        self.columns = np.arange(matrix.shape[1], dtype=np.int32)
        self.solver.addVars(len(self.columns), np.zeros(len(self.columns)), np.full(len(self.columns), 2.0))
        rows, columns = np.nonzero(matrix)
        starts, offsets = np.searchsorted(rows, np.arange(count)), -ball.point.z[self.units] / self.spreads
        self.solver.addRows(count, offsets, offsets, len(rows), starts, columns, matrix[rows, columns])
        self.entries, self.radius = len(rows), np.nan

    def solve(self, least: NDArray, most: NDArray, radius: float) -> Solution:
        """The lowest step within `radius`, and the best slopes between `least` (h,) and `most` (h,)."""
        ball, solver, units, width = self.ball, self.solver, self.units, len(self.room)
        if radius != self.radius:
            self.radius, room = radius, np.where(self.room > 0, self.room, 1)
            down, up = ball.down.clip(-radius) / room, ball.up.clip(max=radius) / room
            solver.changeColsBounds(width, self.columns[:width], down, up)
        slopes = self.a * ball.ranges.chord()
        slopes[units] = 0
        ends = (np.array([most[units], -least[units]]) * self.spreads / self.scale).clip(max=_PENALTY)
        costs = np.append(slopes @ ball.point.network.w1 * self.room / self.scale, ends)
        solver.changeColsCost(len(costs), self.columns, costs)
        if solver.run() == highspy.HighsStatus.kError:
            # HiGHS refuses a thread count that differs from that of an earlier use in this thread.
            solver.setOptionValue("threads", 0)
            solver.run()
        solution = solver.getSolution()
        if not (solution.value_valid and solution.dual_valid):
            return Solution(np.zeros(width), self.a * ball.ranges.chord())
        slopes[units] = -np.array(solution.row_dual) * self.scale / self.spreads
        return Solution(np.array(solution.col_value[:width]) * self.room, slopes.clip(least, most))
