"""The exact radius of a linear classifier, within a box."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codim.engines.linear_search import ROUNDING, nearest_error
from codim.progress import Progress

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
