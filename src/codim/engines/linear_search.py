"""The nearest error of a linear classifier within a box, one point at a time."""

import numpy as np
from numpy.typing import NDArray

from codim.engines.halfspaces import halfspace_distance
from codim.kernels import kernel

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
