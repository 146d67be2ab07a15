"""Distances to half-spaces within a box, and from them the exact radius of a linear classifier."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.kernels import kernel
from codim.progress import Progress


@kernel(fastmath={"reassoc"})
def halfspace_distance(normal: NDArray, offset: float, low: NDArray, high: NDArray, norm: float) -> float:
    """The least ‖δ‖ with normal·δ ≥ offset and low ≤ δ ≤ high, or inf. Vectors are (d,); the box holds 0.

    Each coordinate moves along the normal at its own speed until it meets the box. The progress is concave
    and piecewise linear in time, so Newton's method from 0 ends after a few steps.
    """
    if offset <= 0:
        return 0.0
    time, stopped_before = 0.0, -1
    while True:
        rate, progress, stopped_squares, stopped = 0.0, 0.0, 0.0, 0
        for column in range(len(normal)):
            weight, up, down = abs(normal[column]), high[column], -low[column]
            room = up if normal[column] > 0 else down
            speed = weight if norm == 2 else 1.0
            stops = room <= time * speed
            moved = room if stops else 0.0
            rate += 0.0 if stops else weight * speed
            progress += weight * moved
            stopped_squares += moved * moved
            stopped += stops
        if rate == 0 and progress < offset * (1 - 1e-12):
            return np.inf
        if rate == 0 or stopped <= stopped_before:
            return np.sqrt(time * time * rate + stopped_squares) if norm == 2 else time
        time, stopped_before = max(time, (offset - progress) / rate), stopped


@kernel(fastmath={"reassoc"})
def bisector(points: NDArray, x: NDArray, target: int, guard: int, normal: NDArray) -> float:
    """Fill `normal` (d,) and return the offset: x + δ is nearer the target when normal·δ > offset."""
    offset = 0.0
    for column in range(len(x)):
        to, away = np.float64(points[target, column]), np.float64(points[guard, column])
        normal[column] = to - away
        offset += (to - away) * _midpoint_from(x[column], to, away)
    return offset


@kernel(fastmath=False)
def _midpoint_from(origin: float, first: float, second: float) -> float:
    """The midpoint less the origin. Compiled apart, it subtracts first, which keeps data far from 0 accurate."""
    return ((first - origin) + (second - origin)) / 2


@kernel()
def bisectors(points: NDArray, x: NDArray, target: int, guards: NDArray) -> tuple[NDArray, NDArray]:
    """Normals (m, d) and offsets (m,) of the target's bisectors with each of the `guards` (m,)."""
    normals, offsets = np.empty((len(guards), len(x))), np.empty(len(guards))
    for row, guard in enumerate(guards):
        offsets[row] = bisector(points, x, target, guard, normals[row])
    return normals, offsets


@kernel()
def most_promising(
    points: NDArray,
    x: NDArray,
    low: NDArray,
    high: NDArray,
    norm: float,
    guards: NDArray,
    floors: NDArray,
    guards_used: NDArray,
    cutoff: float,
) -> int:
    """The target whose farthest bisector with the `guards` is nearest, or −1 if none is below `cutoff`.

    `floors` (N,) holds a lower bound on the distance to each target's cell, which accounts for the first
    `guards_used` (N,) guards. Both are raised in place, and no further than the choice needs.
    """
    normal = np.empty(len(x))
    first, chosen = int(np.argmin(floors)), -1
    for turn in range(-1, len(floors)):
        target = first if turn < 0 else turn
        while floors[target] < cutoff and guards_used[target] < len(guards):
            offset = bisector(points, x, target, guards[guards_used[target]], normal)
            floors[target] = max(floors[target], halfspace_distance(normal, offset, low, high, norm))
            guards_used[target] += 1
        if floors[target] < cutoff:
            chosen, cutoff = target, floors[target]
    return chosen


ROUNDING = 2.0**-49  # a float64 sum's error, as a share of the sum of its terms' sizes


@kernel(error_model="numpy")
def nearest_error(
    w: NDArray,
    lengths: NDArray,
    logits: NDArray,
    noise: NDArray,
    x: NDArray,
    label: int,
    low: NDArray,
    high: NDArray,
    norm: float,
) -> tuple[float, float, NDArray]:
    lower, upper, witness, best = np.inf, np.inf, x * np.nan, (np.inf, True)
    down, up, normal = low - x, high - x, np.empty(len(x))
    leads, doubts = logits[label] - logits, noise[label] + noise
    floors = np.maximum(leads - doubts, 0.0) / (lengths[label] + lengths + 1e-300)
    floors[label] = np.inf
    for _ in range(len(floors) - 1):
        rival = floors.argmin()
        if rival == label or floors[rival] > upper:
            break
        floors[rival], unit = np.inf, 1e-300
        for column in range(len(x)):
            weight = w[rival, column] - w[label, column]
            normal[column] = weight if (up[column] if weight > 0 else down[column]) != 0 else 0.0
            unit = max(unit, abs(normal[column]))
        normal /= unit  # so that its squares stay in range
        lead, doubt = leads[rival], doubts[rival]
        distance = halfspace_distance(normal, (lead - doubt) / unit, down, up, norm) * (1 - 1e-12)
        lower = min(lower, distance)
        if distance == np.inf or distance > upper:
            continue
        point = _crossing(normal, lead / unit, x, low, high, norm)
        for column in range(len(x)):
            doubt += ROUNDING * (abs(w[rival, column]) + abs(w[label, column])) * abs(point[column] - x[column])
        point = _crossing(normal, (lead + 2 * doubt) / unit if doubt > 0 else lead / unit + 1e-100, x, low, high, norm)
        length = 0.0
        for column in range(len(x)):
            step = point[column] - x[column]
            lead -= (w[rival, column] - w[label, column]) * step
            length = np.hypot(length, step) if norm == 2 else max(length, abs(step))
        tied = lead >= -doubt
        rank = (distance * (1 + 1e-9 * tied), tied)  # of two rivals equally near, take one that gets ahead
        if lead <= 0 and rank < best:
            upper, witness, best = length, point, rank
    return min(lower, upper), upper, witness


@kernel(error_model="numpy")
def _crossing(normal: NDArray, offset: float, x: NDArray, low: NDArray, high: NDArray, norm: float) -> NDArray:
    """The nearest point of the box with normal·(point − x) ≥ offset, or else the corner that comes closest."""
    # Measured in units of its own speed, each coordinate moves for the same time: an L∞ distance.
    pace, down, up, point = normal.copy(), low - x, high - x, x.copy()
    for column in range(len(x)):
        speed = abs(normal[column]) if norm == 2 and normal[column] != 0 else 1.0
        pace[column], down[column], up[column] = pace[column] * speed, down[column] / speed, up[column] / speed
    time = halfspace_distance(pace, offset, down, up, np.inf)
    for column in range(len(x)):
        if normal[column] != 0:
            moved = x[column] + time * (normal[column] if norm == 2 else np.sign(normal[column]))
            point[column] = min(max(moved, low[column]), high[column])
    return point


_MOST_VALUES = 2**20  # in the largest array of a block


def linear_radii(
    w: NDArray,
    b: NDArray,
    x: NDArray,
    y: NDArray,
    norm: float,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    progress: Progress | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Lower (n,) and upper (n,) ends of the radius of the logits w·x + b, and witnesses (n, d) at the upper ends.

    Each point may have its own `b`. The radius is the least distance, under `norm` 2 or inf, to a point between `low`
    and `high` where a rival's logit reaches the true one's. The ends differ only by an allowance for rounding. A
    witness has a rival strictly ahead, unless the rival can only tie. It is NaN, and both ends are inf, where no rival
    can.
    """
    low, high = box_around(x, low, high)
    w, b = np.ascontiguousarray(w), np.broadcast_to(b, (len(x), len(w)))
    lower, upper, witness = np.zeros(len(x)), np.zeros(len(x)), x.copy()
    # Sums of these bound the normals' lengths, which spares a pass over the weights of most rivals.
    lengths = (np.hypot if norm == 2 else np.add).reduce(np.abs(w - w.mean(0)), axis=1)
    size, sizes = 1 + _MOST_VALUES // max(w.shape), np.abs(w)
    for first in range(0, len(x), size):
        block = slice(first, first + size)
        logits = x[block] @ w.T + b[block]
        noise = ROUNDING * (np.abs(x[block]) @ sizes.T + np.abs(b[block]))
        for row in np.flatnonzero(logits.argmax(1) == y[block]):
            point = first + row
            box = np.array(low[point]), np.array(high[point])
            lower[point], upper[point], witness[point] = nearest_error(
                w, lengths, logits[row], noise[row], witness[point], int(y[point]), *box, float(norm)
            )
        if progress:
            progress.advance(len(logits))
    return lower, upper, witness


def box_around(x: NDArray, low: ArrayLike | None, high: ArrayLike | None) -> tuple[NDArray, NDArray]:
    """The ends of the box as read-only views shaped like `x`."""
    return (
        np.broadcast_to(np.asarray(-np.inf if low is None else low, float), x.shape),
        np.broadcast_to(np.asarray(np.inf if high is None else high, float), x.shape),
    )
