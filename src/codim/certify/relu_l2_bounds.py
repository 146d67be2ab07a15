"""The kernels that bound one node of the L2 search of a network with one hidden ReLU layer."""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

# The convex relaxation at one node of `relu_l2_search`, and its dual.
#
# A lead is c + Σ aᵢ·relu(yᵢ) with y = z + rows·δ, and an error is a δ where it is at most 0. The rows (m, r) have
# length 1. Within the node's bounds l ≤ y ≤ u, each term is replaced by its convex envelope. For any slopes λ, every
# error in the node then has K + g·δ ≤ 0, with g = rowsᵀλ, so a poor λ costs time but never soundness. The nearest such
# δ is clip(−σg) for some σ.


# Reordered sums let the loops vectorise. Only compiled code calls these functions, so they need no wrappers.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled = njit(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", **_NO_WRAPPERS)

# Rows of `units` (UNIT_FIELDS, m). SLOPE is λ. A term is LEAK·y below 0 and A·y above; only a linear unit leaks.
# MOVED is y − z, without the cancellation.
# A term's envelope is INTERCEPT + LEFT·y below 0, and INTERCEPT + RIGHT·y above. The second half explains the last.
UNIT_FIELDS = 12
LOWER, UPPER, SLOPE, A, Z, Y, MOVED, LEAK, LEFT, RIGHT, INTERCEPT, CURVATURE = range(UNIT_FIELDS)
# Rows of `space` (SPACE_FIELDS, r). LOW and HIGH are the box around δ, and BEST is the nearest error so far.
SPACE_FIELDS = 5
LOW, HIGH, G, DELTA, BEST = range(SPACE_FIELDS)

ROUNDING = 1e-15
_OVERSHOOT = 2e-7  # aiming this share too far makes the solution an error in spite of rounding
_RIDGE = 1e-13  # lets Newton's method slide along dependent rows


@compiled
def relax(units: NDArray) -> None:
    """Set the envelopes from the bounds. Only a unit with a < 0 that can change sign loses anything."""
    for i in range(units.shape[1]):
        a, lower, upper = units[A, i], units[LOWER, i], units[UPPER, i]
        left = a if lower >= 0 else units[LEAK, i]
        right, intercept = a if upper > 0 else left, 0.0
        if a < 0 and lower < 0 < upper:
            left = right = a * upper / (upper - lower)
            intercept = -left * lower
        units[LEFT, i], units[RIGHT, i], units[INTERCEPT, i] = left, right, intercept


@compiled
def combine(rows: NDArray, units: NDArray, space: NDArray) -> None:
    """Set g from the slopes."""
    for j in range(rows.shape[1]):
        space[G, j] = 0.0
    for i in range(len(rows)):
        slope = units[SLOPE, i]
        if slope != 0:
            for j in range(rows.shape[1]):
                space[G, j] += slope * rows[i, j]


@compiled
def _best_slope(units: NDArray, i: int, y: float, stiffness: float) -> float:
    slope = units[SLOPE, i]
    inside = min(max(slope + y * stiffness, units[LEFT, i]), units[RIGHT, i])
    return max(slope + (y - units[UPPER, i]) * stiffness, min(slope + (y - units[LOWER, i]) * stiffness, inside))


@compiled
def _sweep(rows: NDArray, units: NDArray, space: NDArray, sigma: float) -> None:
    """One pass of coordinate ascent over the slopes that the last y shows to be wrong."""
    stiffness, shrinkage = 1 / sigma, 0.0
    for i in range(len(rows)):
        shrinkage -= abs(units[SLOPE, i])
        if _best_slope(units, i, units[Y, i], stiffness) == units[SLOPE, i]:
            continue
        moved = 0.0
        for j in range(rows.shape[1]):
            moved += rows[i, j] * min(max(-sigma * space[G, j], space[LOW, j]), space[HIGH, j])
        slope = _best_slope(units, i, units[Z, i] + moved, stiffness)
        change, units[SLOPE, i] = slope - units[SLOPE, i], slope
        for j in range(rows.shape[1]):
            space[G, j] += change * rows[i, j]
        shrinkage += 2 * (abs(slope - change) - abs(slope))
    if shrinkage > 0:  # the slopes have halved, so g's old rounding errors would loom large
        combine(rows, units, space)


@compiled
def _offset(units: NDArray, c: float, eps: float) -> tuple[float, float]:
    """K, and how much rounding may have added to K + g·δ within `eps`."""
    total, size = c, abs(c)
    for i in range(units.shape[1]):
        slope, lower, upper = units[SLOPE, i], units[LOWER, i], units[UPPER, i]
        least = min((units[LEFT, i] - slope) * lower, (units[RIGHT, i] - slope) * upper)
        least = min(least, 0.0) if (lower < 0) & (upper > 0) else least
        total += units[INTERCEPT, i] + least + slope * units[Z, i]
        size += abs(units[INTERCEPT, i]) + abs(least) + abs(slope) * (abs(units[Z, i]) + eps)
    return total, ROUNDING * size


@compiled
def _solve(
    units: NDArray, space: NDArray, c: float, eps: float, sigma: float, softness: float
) -> tuple[float, float, float]:
    """Set δ for the current slopes. Return σ, ‖δ‖ and a floor: errors in the node have δ·error ≥ floor·‖δ‖.

    `softness` is how fast K falls as σ grows. It is 0 unless `touch` set the envelopes, which voids the floor.
    """
    offset, noise = _offset(units, c, eps)
    # As σ grows, coordinates stop at the box. The progress is concave, so Newton's method from 0 soon ends.
    time, stopped_before = 0.0, -1
    while True:
        rate, progress, squares, stopped = softness, -sigma * softness, 0.0, 0
        for j in range(space.shape[1]):
            g, up, down = space[G, j], space[HIGH, j], -space[LOW, j]
            room = up if g < 0 else down
            stops = room <= time * abs(g)
            moved = room if stops else 0.0
            rate += 0.0 if stops else g * g
            progress += abs(g) * moved
            squares += moved * moved
            stopped += stops
        if rate == 0 or offset <= progress or stopped <= stopped_before:
            break
        time, stopped_before = max(time, (offset - progress) / rate), stopped
    empty = rate == 0 and offset - noise > progress * (1 + 1e-12)
    if softness > 0:
        sigma = max(min(time, 4 * sigma), sigma / 2, 0.01 * eps)
    elif time > 0:
        sigma = time + (_OVERSHOOT * (time + squares / (time * rate)) if rate > 0 else time)
    else:  # nothing is excluded yet, so any σ will do that is not so large as to freeze the slopes
        sigma = min(sigma, 0.3 * eps / max(math.sqrt(rate), 1e-3))
    square, floor = 0.0, sigma * (offset - noise)
    for j in range(space.shape[1]):
        free = -sigma * space[G, j]
        space[DELTA, j] = delta = min(max(free, space[LOW, j]), space[HIGH, j])
        square += delta * delta
        floor += (delta - free) * delta
    length = math.sqrt(square)
    return sigma, length, math.inf if empty else floor / length if length > 0 else -math.inf


@compiled
def cut(units: NDArray, eps: float, length: float, floor: float) -> bool:
    """Tighten the bounds to the cap of the ball that holds the node's errors. Return whether they have crossed."""
    height = max(floor / eps, -1.0)
    width, inverse, crossed = math.sqrt(1 - height * height + ROUNDING), 1 / length if length > 0 else 0.0, False
    for i in range(units.shape[1]):
        z, cosine, doubt = units[Z, i], units[MOVED, i] * inverse, 10 * ROUNDING
        across = width * math.sqrt(max(1 - cosine * cosine, 0.0) + 2 * doubt) + doubt
        most = 1.0 if cosine + doubt >= height else min(cosine * height + across, 1.0)
        least = -1.0 if doubt - cosine >= height else max(cosine * height - across, -1.0)
        units[LOWER, i] = lower = max(units[LOWER, i], z + eps * least)
        units[UPPER, i] = upper = min(units[UPPER, i], z + eps * most)
        crossed |= lower > upper
    return crossed


@compiled
def _newton(rows: NDArray, units: NDArray, space: NDArray, sigma: float, softness: float) -> bool:
    """One Newton step in σ and the slopes that hold their unit at a kink or bound, after `_solve`.

    Coordinate ascent crawls where those rows are nearly dependent. Return whether a slope ended the step early.
    """
    (m, r), count = rows.shape, 0
    held, ends = np.empty(m, np.int64), np.empty((3, m))
    for i in range(m):
        slope, left, right = units[SLOPE, i], units[LEFT, i], units[RIGHT, i]
        if slope < left or left < slope < right or slope > right:
            ends[0, count] = -math.inf if slope < left else right if slope > right else left
            ends[1, count] = left if slope < left else math.inf if slope > right else right
            ends[2, count] = units[LOWER, i] if slope < left else units[UPPER, i] if slope > right else 0.0
            held[count] = i
            count += 1
    square = 0.0
    for j in range(r):
        square += space[G, j] ** 2
    if count == 0 or square == 0:
        return False
    scale = 1 / math.sqrt(square)

    normals, gradient, step = np.empty((count + 1, r)), np.empty(count + 1), np.empty(count + 1)
    factor = np.empty((count + 1, count + 1))
    for k in range(count + 1):  # Cholesky's factorisation and the forward substitution, row by row
        moved = 0.0
        for j in range(r):
            entry, delta = rows[held[k], j] if k < count else scale * space[G, j], space[DELTA, j]
            normals[k, j] = entry if (space[LOW, j] < delta) & (delta < space[HIGH, j]) else 0.0
            moved += entry * delta
        # `_solve` has already put σ where it should be.
        gradient[k] = rest = units[Z, held[k]] + moved - ends[2, k] if k < count else 0.0
        for other in range(k + 1):
            product = 0.0
            for j in range(r):
                product += normals[k, j] * normals[other, j]
            for j in range(other):
                product -= factor[k, j] * factor[other, j]
            if other < k:
                factor[k, other] = product / factor[other, other]
                rest -= factor[k, other] * step[other]
            else:
                factor[k, k] = math.sqrt(max(product, 0.0) + _RIDGE + (softness / square if k == count else 0.0))
        step[k] = rest / factor[k, k]
    for k in range(count, -1, -1):
        step[k] /= factor[k, k]
        for other in range(k):
            step[other] -= factor[k, other] * step[k]

    growth, share, stopper, rise = step[count] * scale, 1.0, -1, 0.0
    if growth < -0.999 * sigma:
        share = -0.999 * sigma / growth
    push = np.empty(r)
    for j in range(r):
        push[j] = growth * space[G, j]
    for k in range(count):
        room = ends[int(step[k] > 0), k] - units[SLOPE, held[k]]
        if math.isfinite(room) and share * abs(step[k]) > abs(room) * (sigma + share * growth):
            share, stopper = room * sigma / (step[k] - room * growth), k
        rise += step[k] * gradient[k]
        for j in range(r):
            push[j] += step[k] * rows[held[k], j]
    for _ in range(60):  # coordinates that leave a face of the box add curvature, so the step may be too long
        fall = 0.0
        for j in range(r):
            delta = min(max(-sigma * space[G, j] - share * push[j], space[LOW, j]), space[HIGH, j])
            fall += push[j] * (space[DELTA, j] - delta)
        if fall <= 1.5 * rise:
            break
        share, stopper = share / 2, -1
    for k in range(count):
        slope = units[SLOPE, held[k]] + share * step[k] / (sigma + share * growth)
        units[SLOPE, held[k]] = ends[int(step[k] > 0), k] if k == stopper else min(max(slope, ends[0, k]), ends[1, k])
    combine(rows, units, space)
    return stopper >= 0


@compiled
def ascend(
    rows: NDArray, units: NDArray, space: NDArray, c: float, eps: float, sigma: float, softness: float, newton: bool
) -> tuple[float, float, float]:
    """Improve the slopes by a sweep, and by `newton` steps if asked. Set δ and y. Return what `_solve` does."""
    _sweep(rows, units, space, sigma)
    while True:  # each step that ends early leaves one slope fewer to move
        sigma, length, floor = _solve(units, space, c, eps, sigma, softness)
        if not (newton and floor < eps):
            break
        newton = _newton(rows, units, space, sigma, softness if floor > 0 else math.inf)
    for i in range(len(rows)):
        moved = 0.0
        for j in range(rows.shape[1]):
            moved += rows[i, j] * space[DELTA, j]
        units[Y, i], units[MOVED, i] = units[Z, i] + moved, moved
    return sigma, length, floor


# A tighter relaxation for hard nodes, which spends the ball's curvature on the concave units.
#
# For any σ > 0, every error has ½‖δ‖² ≥ ½‖δ‖² + σ·lead. Move ½dᵢyᵢ² from the first term to each concave unit's: the
# rest stays convex while M = I − Σ dᵢ·rowᵢ·rowᵢᵀ is positive definite, and the unit's envelope now bridges only a short
# stretch around its kink. The best d solves a semidefinite program. We take a few coordinate steps on its barrier
# problem, and keep `response` = rows·M⁻¹·rowsᵀ for the `members`, the units that may have d > 0.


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
