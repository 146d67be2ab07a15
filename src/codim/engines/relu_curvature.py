"""A tighter relaxation for hard nodes, which spends the ball's curvature on the concave units.

For any σ > 0, every error has ½‖δ‖² ≥ ½‖δ‖² + σ·lead. Move ½dᵢyᵢ² from the first term to each concave unit's: the
rest stays convex while M = I − Σ dᵢ·rowᵢ·rowᵢᵀ is positive definite, and the unit's envelope now bridges only a
short stretch around its kink. The best d solves a semidefinite program. We take a few coordinate steps on its
barrier problem, and keep `response` = rows·M⁻¹·rowsᵀ for the `members`, the units that may have d > 0.
"""

import math

import numpy as np
from numpy.typing import NDArray

from codim.engines.relu_relaxation import (
    CURVATURE,
    INTERCEPT,
    LEAK,
    LEFT,
    LOWER,
    RIGHT,
    ROUNDING,
    SLOPE,
    UPPER,
    A,
    Y,
    Z,
    compiled,
)

_MOST_RESPONSE = 100.0  # keeps M far enough from singular for rounding not to matter


@compiled
def is_undecided(units: NDArray, i: int) -> bool:
    return (units[A, i] < 0) & (units[LOWER, i] < 0) & (units[UPPER, i] > 0)


@compiled
def enlist(rows: NDArray, units: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """The `count` undecided units, and their response while d = 0."""
    members, response, k = np.empty(count, np.int64), np.empty((count, count)), 0
    for i in range(len(rows)):
        units[CURVATURE, i] = 0.0
        if k < count and is_undecided(units, i):
            members[k] = i
            for other in range(k + 1):
                product, partner = 0.0, members[other]
                for j in range(rows.shape[1]):
                    product += rows[i, j] * rows[partner, j]
                response[k, other] = response[other, k] = product
            k += 1
    return members, response


@compiled
def _add_curvature(response: NDArray, k: int, change: float, column: NDArray) -> None:
    """Sherman and Morrison's update."""
    gain = change / (1 - change * response[k, k])
    for j in range(len(response)):
        column[j] = response[k, j]
    for other in range(len(response)):
        weight = gain * column[other]
        for j in range(len(response)):
            response[other, j] += weight * column[j]


@compiled
def retire(units: NDArray, members: NDArray, response: NDArray) -> tuple[NDArray, NDArray]:
    """Copies without the members whose sign is known by now, who give their curvature back."""
    kept, count, column = np.empty(len(members), np.int64), 0, np.empty(len(members))
    for k in range(len(members)):
        i = members[k]
        if is_undecided(units, i):
            kept[count] = k
            count += 1
        elif units[CURVATURE, i] > 0:
            _add_curvature(response, k, -units[CURVATURE, i], column)
            units[CURVATURE, i] = 0.0
    fewer, smaller = np.empty(count, np.int64), np.empty((count, count))
    for k in range(count):
        fewer[k] = members[kept[k]]
        for j in range(count):
            smaller[k, j] = response[kept[k], kept[j]]
    return fewer, smaller


@compiled
def _bridge(units: NDArray, i: int, curvature: float, sigma: float) -> tuple[float, float]:
    """The ends of the stretch where the envelope of σa·relu(y) + ½dy² lies below it."""
    lower, upper = units[LOWER, i], units[UPPER, i]
    if curvature <= 0:
        return lower, upper
    half = -0.5 * sigma * units[A, i] / curvature
    start = upper - 2 * math.sqrt(half * upper) if half > upper else -half
    end = lower + 2 * math.sqrt(-half * lower) if half > -lower else half
    return max(start, lower), min(end, upper)


@compiled
def spread(units: NDArray, i: int, curvature: float, sigma: float) -> float:
    """Twice the rate at which the bound rises with this unit's curvature."""
    start, end = _bridge(units, i, curvature, sigma)
    return (units[Y, i] - start) * (end - units[Y, i])


@compiled
def share_curvature(units: NDArray, members: NDArray, response: NDArray, sigma: float, barrier: float) -> None:
    """Move each d toward where its spread is `barrier` times its response, if that is far enough to repay the work."""
    column = np.empty(len(members))
    for k in range(len(members)):
        i, own = members[k], response[k, k]
        curvature, change = units[CURVATURE, i], 0.0
        rising = spread(units, i, curvature, sigma) > barrier * own
        usual = max(curvature, -sigma * units[A, i] / (units[UPPER, i] - units[LOWER, i]))
        # Steps are shares of 1/own, the change that would make M singular. They double while they help.
        share = min(0.07, 0.3 * usual * own) * (1 if rising else -1)
        while share < 0.5 and (rising or curvature + change > 0):
            trial = max(share / own, -curvature)
            if (spread(units, i, curvature + trial, sigma) * (1 - trial * own) > barrier * own) != rising:
                break
            change, share = trial, 2 * share
        if change > 0:
            for j in range(len(members)):
                if response[j, j] + change / (1 - change * own) * response[k, j] ** 2 > _MOST_RESPONSE:
                    change = 0.0
        if change != 0:
            _add_curvature(response, k, change, column)
            units[CURVATURE, i] += change


@compiled
def touch(units: NDArray, members: NDArray, sigma: float) -> float:
    """Replace the members' envelopes by lines that fit near y. Return how fast their sum falls as σ grows."""
    softness = 1e-300 if len(members) else 0.0
    for k in range(len(members)):
        i = members[k]
        a, y, curvature = units[A, i], units[Y, i], units[CURVATURE, i]
        start, end = _bridge(units, i, curvature, sigma)
        chord, inside = a * end / (end - start), min(max(y, start), end)
        slope = min(max(chord - curvature / sigma * (inside - (start + end) / 2), a), 0.0)
        units[LEFT, i] = units[RIGHT, i] = slope
        units[INTERCEPT, i] = chord * (inside - start) - slope * inside
        if start < y < end and curvature > 0:
            softness += a * a / (8 * curvature) * ((start > units[LOWER, i]) + (end < units[UPPER, i]))
    return softness


@compiled
def _least_term(units: NDArray, i: int, sigma: float) -> float:
    """The least of σ·(a·relu(t) − λ·(t − y)) + ½d·(t − y)² within the unit's bounds."""
    lower, upper, y, slope = units[LOWER, i], units[UPPER, i], units[Y, i], units[SLOPE, i]
    curvature, kink = units[CURVATURE, i], min(max(0.0, lower), upper)
    reach = sigma / max(curvature, 1e-100)
    off = min(max(y + reach * (slope - units[LEAK, i]), lower), kink)
    on = min(max(y + reach * (slope - units[A, i]), kink), upper)
    off_term = sigma * (off * (units[A, i] if off > 0 else units[LEAK, i]) - slope * (off - y))
    on_term = sigma * (on * (units[A, i] if on > 0 else units[LEAK, i]) - slope * (on - y))
    return min(off_term + curvature / 2 * (off - y) ** 2, on_term + curvature / 2 * (on - y) ** 2)


@compiled
def curved_bound(units: NDArray, c: float, eps: float, sigma: float, length: float) -> float:
    """A number B such that every error in the node has ‖error‖² ≥ B + (error − δ)ᵀM(error − δ)."""
    total, size = sigma * c, abs(c)
    for i in range(units.shape[1]):
        total += _least_term(units, i, sigma)
        size += (abs(units[SLOPE, i]) + abs(units[A, i])) * (abs(units[Z, i]) + eps + length)
    return length * length * (1 - 10 * ROUNDING) + 2 * (total - 10 * ROUNDING * sigma * size)


@compiled
def curved_cut(units: NDArray, members: NDArray, response: NDArray, sigma: float, room: float) -> bool:
    """Tighten the members' bounds to where they add under `room` to B. Return whether some unit has no place left."""
    for k in range(len(members)):
        i = members[k]
        y, budget = units[Y, i], room / 2 + _least_term(units, i, sigma)
        width = 1 / (units[CURVATURE, i] + (1 - 1e-5) / response[k, k])
        lower, upper = math.inf, -math.inf
        for on in range(2):  # on each side of the kink, the cost is a parabola
            a = sigma * units[A, i] * on
            shift = width * (sigma * units[SLOPE, i] - a)
            square = shift * shift * (1 + 1e-12) + 2 * width * (budget - a * y)
            if square >= 0:
                start = max(y + shift - math.sqrt(square), 0.0 if on else units[LOWER, i])
                end = min(y + shift + math.sqrt(square), units[UPPER, i] if on else 0.0)
                if start <= end:
                    lower, upper = min(lower, start), max(upper, end)
        if lower > upper:
            return True
        units[LOWER, i], units[UPPER, i] = lower, upper
    return False
