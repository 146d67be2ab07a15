"""The exact L2 robustness radius of a network with one hidden ReLU layer."""

import numpy as np
from numpy.typing import NDArray

from codim.engines.relu_search import nearest_errors
from codim.geometry.blocks import for_each_block

NODES = 20_000
_MOST_VALUES = 2**18  # in the largest array of a block
_MOST_POINTS = 64  # in a block, so that threads share the hard points and Ctrl-C is heard
USED = []

def l2_radii(
    w1: NDArray,
    b1: NDArray,
    w2: NDArray,
    b2: NDArray,
    x: NDArray,
    y: NDArray,
    low: NDArray | None = None,
    high: NDArray | None = None,
    *,
    nodes: int = NODES,
    start: NDArray | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Bracket the distance from each of x (n, d) to a point in the box where a rival's logit reaches that of y (n,).

    The logits are w2·relu(w1·x + b1) + b2, in float64. `low` and `high` broadcast to (n, d), and `start` (n, d) may
    hold known errors. Return lower (n,), upper (n,) and the witness (n, d) at that distance, or inf and NaN. Unless
    a point uses up its `nodes`, upper ≤ lower·(1 + 1e-6). A point that is misclassified or tied is its own witness.
    """
    low = np.broadcast_to(-np.inf if low is None else low, x.shape)
    high = np.broadcast_to(np.inf if high is None else high, x.shape)
    moving = np.flatnonzero(w1.any(0) & (low < high).any(0))
    boxed = (np.isfinite(low).any(0) | np.isfinite(high).any(0))[moving].any()
    sizes = np.abs(w1[:, moving]).max(1, initial=0)
    sizes[sizes == 0] = 1
    basis, frame = w1[:, moving] / sizes[:, None], None
    if not boxed and len(moving) > len(w1):  # only the row space matters
        frame, triangle = np.linalg.qr(basis.T)
        basis = triangle.T
    basis, weights = np.ascontiguousarray(basis), np.ascontiguousarray(w2 * sizes)
    lower, upper, witness = np.zeros(len(x)), np.full(len(x), np.inf), np.full(x.shape, np.nan)

    def leads(points: NDArray, rows: NDArray) -> NDArray:
        logits, true = np.maximum(points @ w1.T + b1, 0) @ w2.T + b2, y[rows, None] == np.arange(len(b2))
        return logits[true] - np.where(true, -np.inf, logits).max(1)

    def offer(points: NDArray, rows: NDArray) -> NDArray:
        """Keep the points that are nearer errors, and return every point's lead."""
        points = points.clip(low[rows], high[rows])
        lead, distance = leads(points, rows), np.linalg.norm(points - x[rows], axis=1)
        better = (lead <= 0) & (distance < upper[rows])
        upper[rows[better]], witness[rows[better]] = distance[better], points[better]
        return lead

    def work(block: slice) -> None:
        rows = np.arange(block.start, block.stop)
        rows = rows[offer(x[block], rows) > 0]
        if start is not None:
            offer(start[rows], rows)
        points = x[rows]
        if boxed:
            box = [np.ascontiguousarray((side[rows] - points)[:, moving]) for side in (low, high)]
        else:
            box = [np.full((1, basis.shape[1]), side) for side in (-np.inf, np.inf)]
        z = (points @ w1.T + b1) / sizes
        known = upper[rows]
        lower[rows], errors = nearest_errors(basis, z, weights, np.array(b2), y[rows].astype(np.int64), *box, known, nodes)
        USED.extend(known)
        steps = np.zeros_like(points)
        steps[:, moving] = errors if frame is None else errors @ frame.T
        offer(points + steps, rows)

    for_each_block(work, len(x), min(_MOST_POINTS, 1 + _MOST_VALUES // max(*w1.shape, len(b2))))
    return np.minimum(lower, upper), upper, witness
