"""Local searches for errors, which give `relu_search` its upper end. `relu_relaxation` has the terms."""

import math

from numpy.typing import NDArray

from codim.engines.relu_relaxation import (
    BEST,
    DELTA,
    HIGH,
    INTERCEPT,
    LEAK,
    LEFT,
    LOW,
    LOWER,
    MOVED,
    RIGHT,
    SLOPE,
    UPPER,
    A,
    Y,
    Z,
    ascend,
    combine,
    compiled,
)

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
