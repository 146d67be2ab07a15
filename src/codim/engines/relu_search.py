"""Branch and bound for the nearest error of a network with one hidden ReLU layer. `relu_relaxation` has the terms."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.engines.relu_relaxation import (
    BEST,
    DELTA,
    HIGH,
    INTERCEPT,
    LEFT,
    LOW,
    LOWER,
    RIGHT,
    SLOPE,
    SPACE_FIELDS,
    UNIT_FIELDS,
    UPPER,
    A,
    G,
    Y,
    Z,
    combine,
    compiled,
    cut,
    locate,
    newton,
    relax,
    solve,
    sweep,
)

_GAP = 6e-7  # the search proves that no error is this share nearer than the best
_HORIZON = 1e8  # how far to look, in multiples of the distance to the farthest kink
_PATIENCE = 200  # rounds without progress, before a node that can't branch is left open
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
    units, length = np.zeros((UNIT_FIELDS, m)), math.sqrt(square)
    for j in range(r):
        rows[0, j] /= length if length > 0 else 1.0
    units[A, 0], units[LOWER, 0], units[UPPER, 0] = length, -eps, eps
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
def _lead(units: NDArray, c: float, stretch: float) -> float:
    """The true lead at stretch·δ."""
    lead = c + units[A, 0] * stretch * units[Y, 0]
    for k in range(units.shape[1] - 1):
        z = units[Z, k + 1]
        lead += units[A, k + 1] * max(z + stretch * (units[Y, k + 1] - z), 0.0)
    return lead


@compiled
def _try_ray(units: NDArray, space: NDArray, c: float, length: float, limit: float) -> float:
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
    for turn in range(100):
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
def _descend(rows: NDArray, units: NDArray, space: NDArray, c: float, limit: float) -> tuple[float, float]:
    """A local search from y, which replaces each concave term by its tangent and solves the convex rest.

    Return the distance to a new best error within `limit` (or inf), and an estimate of this lead's radius.
    """
    for i in range(len(rows)):
        units[LOWER, i], units[UPPER, i], units[INTERCEPT, i] = -1e300, 1e300, 0.0
        units[SLOPE, i] = units[A, i] if units[Y, i] > 0 or i == 0 else 0.0
    combine(rows, units, space)
    sigma, found, length = limit, math.inf, math.inf
    for turn in range(10):
        for i in range(len(rows)):
            a = units[A, i]
            tangent = a if units[Y, i] > 0 or i == 0 else 0.0
            units[LEFT, i], units[RIGHT, i] = (0.0, a) if a > 0 and i > 0 else (tangent, tangent)
        if turn:
            sweep(rows, units, space, sigma)
        before = length
        sigma, length, _ = solve(units, space, c, min(limit, length), sigma)
        if not length > 0:
            return found, math.inf
        locate(rows, units, space)
        found = min(found, _try_ray(units, space, c, length, min(limit, found)))
        if abs(length - before) < 3e-3 * length:
            break
    return found, min(found, length)


@compiled
def _weakest(units: NDArray) -> int:
    """The unit to branch on, or −1 if the relaxation is exact."""
    chosen, most = -1, 0.0
    for i in range(units.shape[1]):
        loss = -units[INTERCEPT, i]
        if loss > most:
            chosen, most = i, loss
    return chosen


@compiled
def _search(
    rows: NDArray, units: NDArray, space: NDArray, c: float, eps: float, upper: float, nodes: int
) -> tuple[float, float, int]:
    """Search within `eps`, depth first. Return a lower end of at most `eps`, the upper end, and the nodes left."""
    m = len(rows)
    waiting, notes = np.empty((min(m, nodes) + 1, 3, m)), np.empty((min(m, nodes) + 1, 2))
    relax(units)
    for i in range(m):
        units[SLOPE, i] = units[RIGHT, i] if units[Z, i] > 0 or i == 0 else units[LEFT, i]
    depth, lower, proved, sigma = 0, eps, 0.0, eps
    combine(rows, units, space)
    while True:
        nodes -= 1
        unit, stalls, gap = -1, 0, math.inf
        while unit < 0:
            relax(units)
            units[LEFT, 0] = units[RIGHT, 0] = units[A, 0]
            for _ in range(2):
                sweep(rows, units, space, sigma)
                sigma, length, floor = solve(units, space, c, eps, sigma)
            if stalls and 0 < floor < eps:
                for _ in range(m):
                    stopped = newton(rows, units, space, c, sigma)
                    sigma, length, floor = solve(units, space, c, eps, sigma)
                    if not (stopped and 0 < floor < eps):
                        break
            if floor >= eps:
                break
            proved = max(proved, floor)
            locate(rows, units, space)
            upper = min(upper, _try_ray(units, space, c, length, min(upper, eps / (1 - _GAP))))
            eps = min(eps, upper * (1 - _GAP))
            if proved >= eps or cut(units, eps, length, floor):
                break
            before, gap = gap, eps - max(floor, -eps)
            if not gap < 0.9 * before:
                stalls += 1
                gap = min(gap, before)
                relax(units)
                unit = _weakest(units) if stalls > STALLS else -1
                if stalls > _PATIENCE:
                    lower = min(lower, proved)
                    break
        if unit >= 0:
            for field in range(3):
                for i in range(m):
                    waiting[depth, field, i] = units[field, i]
            notes[depth, 0], notes[depth, 1] = proved, sigma
            first, second = (LOWER, UPPER) if units[Y, unit] > 0 else (UPPER, LOWER)
            units[first, unit] = waiting[depth, second, unit] = 0.0
            depth += 1
        if nodes <= 0 or depth == 0:
            for level in range(depth):
                lower = min(lower, notes[level, 0])
            return min(lower, eps), upper, nodes
        if unit < 0:
            depth -= 1
            for field in range(3):
                for i in range(m):
                    units[field, i] = waiting[depth, field, i]
            proved, sigma = notes[depth, 0], notes[depth, 1]
            combine(rows, units, space)

STALLS = 0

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
def _extent(z: NDArray, spans: NDArray, weights: NDArray, c: float) -> tuple[float, float]:
    """The lead's radius by its Lipschitz constant (inf if no unit can end it), and how far to look."""
    lead, least, steepness, farthest = c, c, 0.0, 0.0
    for i in range(len(z)):
        if weights[i] != 0:
            lead += weights[i] * max(z[i], 0.0)
            least += weights[i] * max(z[i] + spans[_LEAST if weights[i] > 0 else _MOST, i], 0.0)
            if spans[_LENGTH, i] > 0:
                steepness += abs(weights[i]) * spans[_LENGTH, i]
                farthest = max(farthest, abs(z[i]) / spans[_LENGTH, i])
    if lead <= 0 or least > 0:
        return math.inf if lead > 0 else 0.0, 0.0
    return (1 - _GAP) * lead / steepness, _HORIZON * max(farthest, lead / steepness)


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
) -> tuple[float, float, int]:
    """One point's bracket, over the leads with `weights` (rivals, h) and `c` (rivals,)."""
    rivals = len(c)
    floors, horizons, guesses = np.empty(rivals), np.empty(rivals), np.empty(rivals)
    for k in range(rivals):
        floors[k], horizon = _extent(z, spans, weights[k], c[k])
        horizons[k], guesses[k] = min(horizon, corner * (1 + _GAP)), math.inf
        if floors[k] == 0:
            return 0.0, upper, nodes
        limit = upper if upper < math.inf else horizons[k]
        if floors[k] < limit:
            rows, units, constant = _gather(basis, z, spans, weights[k], c[k], space, limit)
            found, guesses[k] = _descend(rows, units, space, constant, limit)
            upper = min(upper, found)

    lower, spare = math.inf, nodes // 4
    nodes -= spare
    for _ in range(rivals):
        k = -1
        for other in range(rivals):  # the likeliest first, since its error shrinks the others' searches
            if guesses[other] >= 0 and (k < 0 or guesses[other] < guesses[k]):
                k = other
        guesses[k] = -1.0
        while True:
            eps = upper * (1 - _GAP) if upper < math.inf else min(horizons[k], 4 * floors[k])
            if floors[k] >= eps:
                break
            rows, units, constant = _gather(basis, z, spans, weights[k], c[k], space, eps / (1 - _GAP))
            floor, upper, nodes = _search(rows, units, space, constant, eps, upper, max(nodes, 1))
            floors[k] = max(floors[k], floor)
            if floor < eps:
                break
        if floors[k] > corner:
            floors[k] = math.inf
        lower = min(lower, floors[k])
    return lower, upper, nodes + spare


@njit(cache=True, nogil=True, error_model="numpy")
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
) -> tuple[NDArray, NDArray]:
    """Lower ends (n,), and the nearest errors δ (n, r) found within `known` (n,), or NaN.

    The logits are weights·relu(z + basis·δ) + c, for basis (h, r) and z (n, h). `low` and `high` bound δ, and have
    n rows or one.
    """
    (n, h), r = z.shape, basis.shape[1]
    lower, errors = np.empty(n), np.empty((n, r))
    space, spans = np.empty((SPACE_FIELDS, r)), np.empty((3, h))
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
        lower[point], _, left = _bracket(basis, z[point], spans, contrast, offsets, space, corner, known[point], nodes)
        known[point] = nodes - left
        for j in range(r):
            errors[point, j] = space[BEST, j]
    return lower, errors
