"""The exact L2 robustness radius of a network with one hidden ReLU layer."""

import numpy as np
from numpy.typing import NDArray

from codim.certify.relu_l2_search import nearest_errors
from codim.kernels import for_each_block
from codim.progress import Progress

NODES = 10_000
_CLOSED = 1 + 1e-6
_MOST_VALUES = 2**18  # in an array of a block
_MOST_POINTS = 64  # in a block, so that threads share the hard points
_NUDGES = (0, 2e-7, 1e-5, 1e-3)  # shares of its distance by which rounding may make a witness go farther


def l2_radii(
    w1: NDArray,
    b1: NDArray,
    w2: NDArray,
    b2: NDArray,
    x: NDArray,
    y: NDArray,
    low: NDArray | None = None,
    high: NDArray | None = None,
    progress: Progress | None = None,
    *,
    nodes: int = NODES,
    start: NDArray | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Bracket the distance from each of x (n, d) to a point in the box where a rival's logit reaches that of y (n,).

    The logits are w2·relu(w1·x + b1) + b2, in float64. `low` and `high` broadcast to (n, d), and `start` (n, d) may
    hold known errors, or NaN. Return lower (n,), upper (n,) and the witness (n, d) at that distance, or inf and NaN.
    A point is closed if upper ≤ lower·(1 + 1e-6); its search ends then, or after `nodes` nodes, of which every rival
    gets at least one. A point that is misclassified or tied is its own witness.
    """
    network, progress = _Network(w1, b1, w2, b2), progress or Progress("radii", len(x))
    lows = np.broadcast_to(-np.inf if low is None else low, x.shape)
    highs = np.broadcast_to(np.inf if high is None else high, x.shape)
    moving, bounded = np.zeros((2, x.shape[1]), bool)
    size = min(_MOST_POINTS, 1 + _MOST_VALUES // max(*w1.shape, len(b2)))
    for first in range(0, 1 if low is None and high is None else len(x), size):
        below, above = lows[first : first + size], highs[first : first + size]
        moving |= (below < above).any(0)
        bounded |= (np.isfinite(below) | np.isfinite(above)).any(0)
    moving &= w1.any(0)
    boxed = (moving & bounded).any()

    sizes = np.abs(w1[:, moving]).max(1, initial=0)  # rows near length 1 can be squared safely
    sizes[sizes == 0] = 1
    basis, frame = w1[:, moving] / sizes[:, None], None
    if not boxed and basis.shape[1] > len(basis):  # only the row space matters
        frame, triangle = np.linalg.qr(basis.T)
        basis = triangle.T
    basis, weights, biases = (np.array(part, np.float64, order="C") for part in (basis, w2 * sizes, b2))
    lower, upper, witness = np.zeros(len(x)), np.full(len(x), np.inf), np.full(x.shape, np.nan)

    def offer(points: NDArray, rows: NDArray, *, ties: bool) -> NDArray:
        """Keep the points that are errors and nearer than the witness. Return which are no errors."""
        points = points.clip(lows[rows], highs[rows], out=points)
        lead, distance = network.leads(network.inputs(points), y[rows]), np.linalg.norm(points - x[rows], axis=1)
        error = lead <= 0 if ties else lead < 0
        better = error & (distance < upper[rows])
        upper[rows[better]], witness[rows[better]] = distance[better], points[better]
        return ~error

    def work(block: slice) -> None:
        z = network.inputs(x[block])
        lead = network.leads(z, y[block])
        rows = np.arange(block.start, block.stop)
        upper[rows[lead <= 0]], witness[rows[lead <= 0]] = 0, x[rows[lead <= 0]]
        rows, z, lead = rows[lead > 0], z[lead > 0], lead[lead > 0]
        points, labels = x[rows], y[rows].astype(np.int64)
        if start is not None:
            offer(start[rows], rows, ties=False)
        if boxed:
            below, above = (np.ascontiguousarray((side[rows] - points)[:, moving]) for side in (lows, highs))
        else:
            below, above = (np.full((1, basis.shape[1]), side) for side in (-np.inf, np.inf))
        proved, errors = nearest_errors(
            basis, z / sizes, weights, biases, labels, below, above, upper[rows], nodes, progress.state
        )
        progress.advance(block.stop - block.start - len(rows))

        steps = np.zeros(points.shape)
        steps[:, moving] = errors if frame is None else errors @ frame.T
        unconfirmed = np.flatnonzero(np.isfinite(errors).all(1) & errors.any(1))
        for nudge, ties in [(nudge, False) for nudge in _NUDGES] + [(nudge, True) for nudge in (0, 1, 1e3)]:
            if len(unconfirmed):
                nudged = points[unconfirmed] + (1 + nudge) * steps[unconfirmed]
                unconfirmed = unconfirmed[offer(nudged, rows[unconfirmed], ties=ties)]
        for k in np.flatnonzero(upper[rows] > proved * _CLOSED):
            progress.advance(0)
            proved[k] = network.wong_kolter(z[k], labels[k], proved[k], upper[rows[k]])
        trust = np.maximum(1 - network.rounding(points, z) / lead, 0)
        lower[rows] = np.multiply(proved, trust, out=proved, where=np.isfinite(proved))

    for_each_block(work, len(x), size, progress)
    return np.minimum(lower, upper), upper, witness


class _Network:
    def __init__(self, w1: NDArray, b1: NDArray, w2: NDArray, b2: NDArray) -> None:
        self.w1, self.b1, self.w2, self.b2 = w1, b1, w2, b2
        self.magnitudes, self.lengths = np.abs(w1), np.linalg.norm(w1, axis=1)

    def inputs(self, points: NDArray) -> NDArray:
        """What the hidden units get, (n, h)."""
        return points @ self.w1.T + self.b1

    def leads(self, z: NDArray, y: NDArray) -> NDArray:
        """The true logit less the best rival's, (n,)."""
        logits, true = np.maximum(z, 0) @ self.w2.T + self.b2, y[:, None] == np.arange(len(self.b2))
        return logits[true] - np.where(true, -np.inf, logits).max(1)

    def rounding(self, points: NDArray, z: NDArray) -> NDArray:
        """Estimate the most that rounding changes a lead (n,). It matters only for points all but on the boundary."""
        noise = 4e-16 * (np.abs(points) @ self.magnitudes.T + np.abs(self.b1))
        return ((noise * (z > -noise)) @ np.abs(self.w2).T + 4e-16 * np.abs(self.b2)).max(1)

    def wong_kolter(self, z: NDArray, label: int, lower: float, upper: float) -> float:
        """Raise `lower` to Wong and Kolter's radius where that is larger, as it can be after very few nodes."""
        weights, biases = (np.delete(part[label] - part, label, 0) for part in (self.w2, self.b2))

        def safe(eps: float) -> bool:
            below, above = np.maximum(eps * self.lengths - z, 0), np.maximum(eps * self.lengths + z, 0)
            through = weights * np.divide(above, above + below, out=np.zeros_like(z), where=above > 0)
            linear = biases + through @ z + np.minimum(through, 0) @ below
            noise = 1e-15 * (np.abs(biases) + np.abs(through) @ (above + below))
            return bool((linear - eps * np.linalg.norm(through @ self.w1, axis=1) > noise).all())

        if lower == 0 or not safe(lower):
            return lower
        for _ in range(60):
            middle = min(2 * lower, (lower + upper) / 2)
            lower, upper = (middle, upper) if safe(middle) else (lower, middle)
        return lower
