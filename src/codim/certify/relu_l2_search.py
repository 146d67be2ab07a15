"""The kernels that search for that network's nearest error. `relu_l2_bounds` defines the terms."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.certify import relu_l2_bounds as curvature
from codim.certify import relu_l2_bounds as dual
from codim.certify.relu_l2_bounds import (
    BEST,
    CURVATURE,
    DELTA,
    HIGH,
    INTERCEPT,
    LEAK,
    LEFT,
    LOW,
    LOWER,
    MOVED,
    RIGHT,
    ROUNDING,
    SLOPE,
    UPPER,
    A,
    Y,
    Z,
    ascend,
    combine,
    compiled,
)
from codim.kernels import kernel
from codim.progress import DONE, STOPPED

_FAR = 1e300  # stands for no bound, and gives 0 when multiplied by 0


@compiled
def _lead(units: NDArray, c: float, stretch: float) -> float:
    """The true lead at stretch·δ."""
    for i in range(units.shape[1]):
        y = units[Z, i] + stretch * units[MOVED, i]
        c += units[A, i] * max(y, 0.0) + units[LEAK, i] * min(y, 0.0)
    return c


@compiled
def try_ray(units: NDArray, space: NDArray, c: float, length: float, limit: float) -> float:
    """Look along δ for an error within `limit`. Keep it as the best and return its distance, or else inf."""
    if not length > 0:
        return math.inf
    last = limit / length
    for j in range(space.shape[1]):
        delta = space[DELTA, j]
        room = space[HIGH, j] if delta > 0 else space[LOW, j]
        if abs(room) < last * abs(delta):
            last = room / delta
    far = min(1.0, last)
    while _lead(units, c, far) > 0:
        if far >= last:
            return math.inf
        far = min(4 * far, last)
    near, ahead, behind, known = 0.0, _lead(units, c, 0.0), _lead(units, c, far), far
    for turn in range(100):  # false position, with a bisection every third turn
        share = ahead / (ahead - behind) if turn % 3 < 2 and ahead > 0 > behind else 0.5
        middle = min(max(near + share * (far - near), near + 4e-9 * far), far - 4e-9 * far)
        lead = _lead(units, c, middle)
        near, ahead, far, behind = (middle, lead, far, behind) if lead > 0 else (near, ahead, middle, lead)
        if far - near < 1e-8 * far:
            break
    past = min(far * (1 + 2e-8), known)  # clear of rounding
    far = past if _lead(units, c, past) <= 0 else far
    for j in range(space.shape[1]):
        space[BEST, j] = far * space[DELTA, j]
    return far * length


@compiled
def descend(
    rows: NDArray, units: NDArray, space: NDArray, c: float, limit: float, careful: bool
) -> tuple[float, float]:
    """Descend from y: keep replacing each concave term by its tangent and solving the convex rest.

    Return the distance to a new best error within `limit` (or inf), and an estimate of this lead's radius.
    This spoils `units`.
    """
    sigma, found, length = limit, math.inf, math.inf
    for turn in range(30 if careful else 10):
        for i in range(len(rows)):
            a, leak = units[A, i], units[LEAK, i]
            tangent = a if units[Y, i] > 0 else leak
            units[LEFT, i], units[RIGHT, i] = (leak, a) if a > 0 and turn else (tangent, tangent)
            if turn == 0:
                units[SLOPE, i], units[INTERCEPT, i] = tangent, 0.0
                units[LOWER, i], units[UPPER, i] = -_FAR, _FAR
        if turn == 0:
            combine(rows, units, space)
        before = length
        sigma, length, _ = ascend(rows, units, space, c, limit, sigma, 0.0, careful and turn > 1)
        if not 0 < length < math.inf:
            return found, found
        found = min(found, try_ray(units, space, c, length, min(limit, found)))
        if abs(length - before) < (1e-4 if careful else 3e-3) * length and (turn > 1 or not careful):
            break
    return found, min(found, length)


_GAP = 6e-7  # the search proves that no error is this share nearer than the best
_HORIZON = 1e8  # how far to look for a first error, in multiples of the distance to the farthest kink
_PATIENCE = 100  # rounds without progress, before a node that can't branch is left open
_FEWEST_CURVED, _MOST_CURVED = 4, 256  # undecided units between which curvature repays its cubic cost
_MOST_WAITING = 256  # nodes; beyond them the search goes depth first, which bounds its memory
_CAREFUL = np.True_  # a plain True would make Numba compile its callee a second time
_LENGTH, _LEAST, _MOST = range(3)  # rows of `spans`: each row's length, and its range over the box


@compiled
def _gather(
    basis: NDArray, z: NDArray, spans: NDArray, weights: NDArray, c: float, space: NDArray, eps: float
) -> tuple[NDArray, NDArray, float]:
    """The rows, units and constant of one lead within `eps`. Units that stay on there merge into the first."""
    h, r = basis.shape
    kept, m, size = np.empty(h + 1, np.int64), 1, 0.0
    rows = np.empty((h + 1, r))
    for j in range(r):
        rows[0, j] = 0.0
    for i in range(h):
        reach = eps * spans[_LENGTH, i]
        if weights[i] == 0 or z[i] + min(reach, spans[_MOST, i]) <= 0:
            continue
        size += abs(weights[i]) * spans[_LENGTH, i]
        if z[i] + max(-reach, spans[_LEAST, i]) >= 0:
            c += weights[i] * z[i]
            for j in range(r):
                rows[0, j] += weights[i] * basis[i, j]
        else:
            kept[m] = i
            m += 1
    scale, square = 1 / size if size > 0 else 1.0, 0.0
    for j in range(r):
        rows[0, j] = scale * rows[0, j] if space[LOW, j] < space[HIGH, j] else 0.0
        square += rows[0, j] ** 2
    units, length = np.zeros((dual.UNIT_FIELDS, m)), math.sqrt(square)
    for j in range(r):
        rows[0, j] /= length if length > 0 else 1.0
    units[A, 0], units[LEAK, 0], units[LOWER, 0], units[UPPER, 0] = length, length, -eps, eps
    for k in range(1, m):
        i = kept[k]
        inverse = 1 / spans[_LENGTH, i]
        for j in range(r):
            rows[k, j] = inverse * basis[i, j] if space[LOW, j] < space[HIGH, j] else 0.0
        units[A, k], units[Z, k] = scale * weights[i] * spans[_LENGTH, i], z[i] * inverse
        units[LOWER, k] = units[Z, k] + max(-eps, spans[_LEAST, i] * inverse)
        units[UPPER, k] = units[Z, k] + min(eps, spans[_MOST, i] * inverse)
    for k in range(m):
        units[Y, k] = units[Z, k]
    return rows[:m], units, scale * c


@compiled
def _count_undecided(units: NDArray) -> int:
    count = 0
    for i in range(units.shape[1]):
        count += curvature.is_undecided(units, i)
    return count


@compiled
def _weakest(units: NDArray, curved: bool, sigma: float) -> int:
    """The undecided unit that the relaxation serves worst."""
    chosen, most = 0, 0.0
    for i in range(units.shape[1]):
        if curvature.is_undecided(units, i):
            loss = -units[LOWER, i] * units[UPPER, i] / (units[UPPER, i] - units[LOWER, i])
            if curved:
                loss = 1e-3 * loss + math.sqrt(max(curvature.spread(units, i, units[CURVATURE, i], sigma), 0.0))
            if -units[A, i] * loss >= most:
                chosen, most = i, -units[A, i] * loss
    return chosen


@compiled
def _search(
    rows: NDArray, units: NDArray, space: NDArray, c: float, eps: float, upper: float, nodes: int, state: NDArray
) -> tuple[float, float, int]:
    """Search within `eps`. Return a lower end of at most `eps`, the upper end, and the nodes used.

    The search plunges until a node closes, and then resumes at the node with the least proved.
    """
    for i in range(len(rows)):
        units[dual.SLOPE, i] = units[A, i] if units[Z, i] > 0 else units[LEAK, i]
    nobody, no_response = np.empty(0, np.int64), np.empty((0, 0))
    waiting, lower, used, plunging = [(0.0, 10 * eps, units, nobody, no_response)], eps, 0, False
    while waiting and used < nodes and not state[STOPPED]:
        if not plunging and len(waiting) < _MOST_WAITING:
            for k in range(len(waiting)):
                if waiting[k][0] < waiting[-1][0]:
                    waiting[k], waiting[-1] = waiting[-1], waiting[k]
        proved, sigma, units, members, response = waiting.pop()
        used, plunging, stalls, gap, count = used + 1, False, 0, math.inf, _count_undecided(units)
        while proved < eps:
            if len(members) and count < _FEWEST_CURVED:
                members, response, stalls, gap = nobody, no_response, 0, math.inf
            elif count < len(members):
                members, response = curvature.retire(units, members, response)
            dual.relax(units)
            dual.combine(rows, units, space)
            curved, length, floor, bound = len(members) > 0, 0.0, 0.0, 0.0
            if curved:
                # The barrier follows the gap that is left, or the bound itself while that is far from `eps`.
                barrier = 2.4 * min(eps**2 - proved**2, 2 * proved**2 + 0.01 * eps**2) / count
                curvature.share_curvature(units, members, response, sigma, barrier)
            for turn in range(3 if curved else 1):
                softness = curvature.touch(units, members, sigma)
                newton = turn == 2 if curved else stalls > 0
                sigma, length, floor = dual.ascend(rows, units, space, c, eps, sigma, softness, newton)
            if curved:
                bound = curvature.curved_bound(units, c, eps, sigma, length)
                floor = math.copysign(math.sqrt(abs(bound)), bound)
            if state[STOPPED] or stalls > _PATIENCE or math.isnan(floor) or not math.isfinite(sigma * length):
                lower = min(lower, proved)
                break
            proved = max(proved, floor)
            if proved < eps:
                upper = min(upper, try_ray(units, space, c, length, min(upper, eps / (1 - _GAP))))
                eps = min(eps, upper * (1 - _GAP))
            if proved >= eps or (
                curvature.curved_cut(units, members, response, sigma, eps**2 - bound)
                if curved
                else dual.cut(units, eps, length, floor)
            ):
                break
            before, gap, count = gap, min(gap, eps - max(floor, -eps)), _count_undecided(units)
            if gap < 0.85 * before:
                continue
            stalls += 1
            if not curved and _FEWEST_CURVED <= count <= _MOST_CURVED:
                members, response = curvature.enlist(rows, units, count)
                stalls, gap = 0, math.inf
            elif count and stalls >= (2 if curved else 1):
                if used % 8 == 4:  # a nearer error shrinks every node, so look for one now and then
                    upper = min(upper, descend(rows, units.copy(), space, c, eps / (1 - _GAP), _CAREFUL)[0])
                    eps = min(eps, upper * (1 - _GAP))
                unit, sibling, plunging = _weakest(units, curved, sigma), units.copy(), True
                first, second = (LOWER, UPPER) if units[Y, unit] > 0 else (UPPER, LOWER)
                units[first, unit] = sibling[second, unit] = 0.0
                waiting.append((proved, sigma, sibling, members, response.copy()))
                waiting.append((proved, sigma, units, members, response))
                break
    for k in range(len(waiting)):
        lower = min(lower, waiting[k][0])
    return min(lower, eps), upper, used


@compiled
def _measure(basis: NDArray, space: NDArray, spans: NDArray) -> float:
    """Fill `spans` for this box, and return the distance to its farthest corner."""
    for i in range(len(basis)):
        square = least = most = 0.0
        for j in range(basis.shape[1]):
            entry, low, high = basis[i, j], space[LOW, j], space[HIGH, j]
            square += entry * entry if low < high else 0.0
            least += entry * (low if entry > 0 else high) if entry != 0 else 0.0
            most += entry * (high if entry > 0 else low) if entry != 0 else 0.0
        spans[_LENGTH, i], spans[_LEAST, i], spans[_MOST, i] = math.sqrt(square), least, most
    square = 0.0
    for j in range(basis.shape[1]):
        square += max(-space[LOW, j], space[HIGH, j]) ** 2
    return math.sqrt(square)


@compiled
def _extent(z: NDArray, spans: NDArray, weights: NDArray, c: float) -> tuple[float, float, float]:
    """A first lower end, how far to look for an error, and what to add to a lead that rounding may have ended."""
    lead, size, least, least_size, steepness, farthest = c, abs(c), c, abs(c), 0.0, 0.0
    for i in range(len(z)):
        if weights[i] != 0:
            now = weights[i] * max(z[i], 0.0)
            worst = weights[i] * max(z[i] + spans[_LEAST if weights[i] > 0 else _MOST, i], 0.0)
            lead, size, least, least_size = lead + now, size + abs(now), least + worst, least_size + abs(worst)
            if spans[_LENGTH, i] > 0:
                steepness += abs(weights[i]) * spans[_LENGTH, i]
                farthest = max(farthest, abs(z[i]) / spans[_LENGTH, i])
    if steepness == 0 or least > ROUNDING * least_size:
        return math.inf, math.inf, 0.0
    lift = max(10 * ROUNDING * size - lead, 0.0)
    return (1 - _GAP) * (lead + lift) / steepness, _HORIZON * max(farthest, (lead + lift) / steepness), lift


@compiled
def _bracket(
    basis: NDArray,
    z: NDArray,
    spans: NDArray,
    weights: NDArray,
    c: NDArray,
    space: NDArray,
    corner: float,
    upper: float,
    nodes: int,
    state: NDArray,
) -> float:
    """One point's lower end, over the leads with `weights` (rivals, h) and `c` (rivals,)."""
    rivals, lower = len(c), math.inf
    floors, horizons, guesses = np.empty(rivals), np.empty(rivals), np.empty(rivals)
    for k in range(rivals):
        floors[k], horizon, lift = _extent(z, spans, weights[k], c[k])
        horizons[k], guesses[k], c[k] = min(horizon, corner * (1 + _GAP)), math.inf, c[k] + lift
        lower = 0.0 if lift > 0 else lower
    for attempt in range(3):  # quickly, then carefully, then with every concave unit on
        for k in range(rivals if attempt == 0 or upper == math.inf else 0):
            limit = upper if upper < math.inf else horizons[k]
            if floors[k] < limit and not state[STOPPED]:
                rows, units, constant = _gather(basis, z, spans, weights[k], c[k], space, limit)
                for i in range(len(rows) if attempt == 2 else 0):
                    units[Y, i] = -units[A, i]
                found, guesses[k] = descend(rows, units, space, constant, limit, attempt > 0)
                upper = min(upper, found)

    reserve = nodes // (2 * rivals)  # so that one hard rival leaves the others something
    for later in range(rivals - 1, -1, -1):
        k = -1
        for other in range(rivals):  # the likeliest first, since its error shrinks the others' searches
            if guesses[other] >= 0 and (k < 0 or guesses[other] < guesses[k]):
                k = other
        guesses[k], growth = -1.0, 2.0
        while True:  # until an error is known, search ever larger balls
            eps = upper * (1 - _GAP) if upper < math.inf else min(horizons[k], growth * floors[k])
            if state[STOPPED] or not floors[k] < eps:
                break
            rows, units, constant = _gather(basis, z, spans, weights[k], c[k], space, eps / (1 - _GAP))
            share = max(nodes - later * reserve, 1)
            floor, upper, used = _search(rows, units, space, constant, eps, upper, share, state)
            floors[k], nodes, growth = max(floors[k], floor), nodes - used, 1.5 * growth
            if floor < eps:
                break
        lower = min(lower, floors[k] if floors[k] <= corner * (1 + _GAP / 2) else math.inf)
    return lower


@kernel(error_model="numpy")
def nearest_errors(
    basis: NDArray,
    z: NDArray,
    weights: NDArray,
    c: NDArray,
    y: NDArray,
    low: NDArray,
    high: NDArray,
    known: NDArray,
    nodes: int,
    state: NDArray,
) -> tuple[NDArray, NDArray]:
    """Lower ends (n,), and the nearest errors δ (n, r) found within `known` (n,), or NaN.

    The logits are weights·relu(z + basis·δ) + c, for basis (h, r) and z (n, h). `low` and `high` bound δ, and have
    n rows or one. `state` is that of a `Progress`.
    """
    (n, h), r = z.shape, basis.shape[1]
    lower, errors = np.empty(n), np.empty((n, r))
    space, spans = np.empty((dual.SPACE_FIELDS, r)), np.empty((3, h))
    contrast, offsets, corner = np.empty((len(c) - 1, h)), np.empty(len(c) - 1), 0.0
    for point in range(n):
        if point < len(low):
            for j in range(r):
                space[LOW, j], space[HIGH, j] = low[point, j], high[point, j]
            corner = _measure(basis, space, spans)
        for k in range(len(offsets)):
            rival = k + (k >= y[point])
            offsets[k] = c[y[point]] - c[rival]
            for i in range(h):
                contrast[k, i] = weights[y[point], i] - weights[rival, i]
        for j in range(r):
            space[BEST, j] = math.nan
        lower[point] = _bracket(basis, z[point], spans, contrast, offsets, space, corner, known[point], nodes, state)
        state[DONE] += 1
        for j in range(r):
            errors[point, j] = space[BEST, j]
    return lower, errors
