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


class Ball:
    """The steps of at most `radius` that stay in the box, and the range of each unit over them."""

    def __init__(self, point: Point, radius: float) -> None:
        self.point, self.radius, network = point, radius, point.network
        self.down, self.up = np.maximum(point.low - point.x, -radius), np.minimum(point.high - point.x, radius)
        shift, spread = network.w1 @ ((self.up + self.down) / 2), network.sizes @ ((self.up - self.down) / 2)
        self.least, self.most = point.z + shift - spread, point.z + shift + spread
        self.noise = point.noise + 2 * ROUNDING * spread
        self.unstable = (self.least < 0) & (self.most > 0)
        self.chord = _chord(self.least, self.most)
        self.gap = np.where(self.unstable, -self.least * self.chord, 0)  # between the chord and the kink

    def bound(self, rivals: int | NDArray, sides: NDArray, slopes: NDArray) -> NDArray:
        """A lower bound on the lead where each unit is on its side (h,): 1 for on, −1 for off, 0 for either.

        It holds for any `slopes` (h,), or (rivals, h) for several rivals.
        """
        point, a = self.point, self.point.a[rivals]
        slopes = slopes.clip(*self.slope_range(a, sides))
        gradient = slopes @ point.network.w1
        at_x = point.c[rivals] + slopes @ point.z + (np.minimum(a, 0) * (sides == 0)) @ self.gap
        doubt = (np.abs(slopes) + np.abs(a) * (self.most > -self.noise)) @ self.noise
        doubt += ROUNDING * np.abs(point.c[rivals])
        return at_x + np.minimum(gradient * self.down, gradient * self.up).sum(-1) - doubt

    def slope_range(self, a: NDArray, sides: NDArray) -> tuple[NDArray, NDArray]:
        """The slopes of lines under a·relu: any tangent if a > 0, and if a < 0 the chord until a side is chosen."""
        convex, chord = self.unstable & (a > 0), a * self.chord
        least = np.where(sides > 0, -np.inf, np.where(convex | (sides < 0), 0, chord))
        return least, np.where(sides < 0, np.inf, np.where(convex | (sides > 0), a, chord))

    def cheap_bound(self, rivals: NDArray) -> NDArray:
        """The better of Wong and Kolter's bound and of the same with slopes that suit the box."""
        point, a = self.point, self.point.a[rivals]
        spread, sides = self.radius * point.network.lengths, np.zeros(len(point.z))
        unboxed = _chord(point.z - spread, point.z + spread)
        return np.maximum(self.bound(rivals, sides, a * unboxed), self.bound(rivals, sides, a * self.chord))


def _chord(least: NDArray, most: NDArray) -> NDArray:
    return np.divide(most, most - least, out=(most > 0) * 1.0, where=(least < 0) & (most > 0))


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
        self.room, spreads = np.maximum(ball.up, -ball.down), ball.most - ball.least
        self.scale = np.max(np.abs(self.a) * spreads * (ball.most > 0), initial=1e-300)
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
        self.size, self.radius = len(rows), np.nan

    def solve(self, least: NDArray, most: NDArray, radius: float) -> Solution:
        """The lowest step within `radius`, and the best slopes between `least` (h,) and `most` (h,)."""
        ball, solver, units, width = self.ball, self.solver, self.units, len(self.room)
        if radius != self.radius:
            self.radius, room = radius, np.where(self.room > 0, self.room, 1)
            down, up = ball.down.clip(-radius) / room, ball.up.clip(max=radius) / room
            solver.changeColsBounds(width, self.columns[:width], down, up)
        slopes = self.a * ball.chord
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
            return Solution(np.zeros(width), self.a * ball.chord)
        slopes[units] = -np.array(solution.row_dual) * self.scale / self.spreads
        return Solution(np.array(solution.col_value[:width]) * self.room, slopes.clip(least, most))
