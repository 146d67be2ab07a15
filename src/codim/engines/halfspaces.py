"""Compiled distances to single half-spaces within a box: the lower bounds behind the exact radius."""

import numpy as np
from numpy.typing import NDArray

from codim.kernels import kernel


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
