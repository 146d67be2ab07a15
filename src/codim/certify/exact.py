"""The exact robustness radius of a nearest-neighbour classifier."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.certify.cells import CellSearch, Guards
from codim.certify.floors import FirstFloors
from codim.certify.polyhedra import SolverError
from codim.geometry.blocks import for_each_block, thread_count
from codim.geometry.neighbors import BLOCK_ROWS, MOST_SCORES
from codim.geometry.norms import NormLike, as_norm
from codim.geometry.points import as_array, as_labels, as_points
from codim.models.nearest_neighbor import NearestNeighbor


@dataclass(frozen=True)
class ExactRadius:
    """Each point's `radius` (n,), `witness` (shaped like x, float64) and `status` (n,).

    | status        | radius | witness                                                                |
    |---------------|--------|------------------------------------------------------------------------|
    | ok            | ≥ 0    | just beyond the radius; the classifier misclassifies it                |
    | misclassified | 0      | the point itself                                                       |
    | unreachable   | inf    | NaN: nothing within the bounds is misclassified                        |
    | ambiguous     | ≥ 0    | nearest to a training point with two labels; only row order favours y |
    | failed        | NaN    | NaN                                                                    |
    """

    radius: NDArray
    witness: NDArray
    status: NDArray

    @property
    def failed(self) -> NDArray:
        """Where (n,) a solver failed, or its answer did not pass the checks."""
        return self.status == "failed"


def exact_radius(
    nn: NearestNeighbor, x: Any, y: Any, norm: NormLike = 2, bounds: tuple[Any, Any] | None = None
) -> ExactRadius:
    """The least perturbation, in `norm`, that makes `nn` misclassify `x` (n, ...) with labels `y` (n,).

    `bounds` is a pair (low, high) that perturbed points stay within: numbers, or arrays that broadcast to
    one point. A training point with two labels counts as wrong for both.
    """
    if not isinstance(nn, NearestNeighbor):
        raise TypeError(f"exact_radius needs a NearestNeighbor, not a {type(nn).__name__}")
    norm, x = as_norm(norm), as_array(x)
    rows = as_points(x, "x", nn.search.width)
    y = as_labels(y, "y", len(rows))
    if unknown := set(y.tolist()) - set(nn.labels.tolist()):
        raise ValueError(f"y holds the label {unknown.pop()!r}, which no training point has")
    low, high = _box(bounds, rows, x.shape[1:])

    nearest = nn.search.nearest(rows)[:, 0]
    correct = nn.labels[nearest] == y
    found = ExactRadius(
        np.where(correct, np.inf, 0.0), rows.astype(float), np.where(correct, "unreachable", "misclassified")
    )
    errors: dict[int, str] = {}
    if correct.any() and np.any(nn.labels != nn.labels[0]):
        targets = _cross(nn, found, nearest, np.flatnonzero(correct), low, high, norm, errors)
        _check_witnesses(nn, found, y, targets, errors)
    if errors:
        found.status[list(errors)], found.radius[list(errors)] = "failed", np.nan
        message = f"{len(errors)} of {len(y)} points have no radius. Row {min(errors)}: {errors[min(errors)]}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    found.witness[~np.isfinite(found.radius)] = np.nan
    return ExactRadius(found.radius, found.witness.reshape(x.shape), found.status)


def _box(bounds: tuple[Any, Any] | None, rows: NDArray, shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """Each coordinate's least and greatest value (d,), checked against the `rows` (n, d)."""
    if bounds is None or len(rows) == 0:
        return np.full(rows.shape[1], -np.inf), np.full(rows.shape[1], np.inf)
    try:
        low, high = (np.broadcast_to(as_array(side).astype(float), shape).ravel() for side in bounds)
    except (TypeError, ValueError) as error:
        raise ValueError(f"bounds must be a pair (low, high) of numbers or of arrays {shape}") from error
    if not np.all(low <= high):
        raise ValueError("bounds must be (low, high) with low ≤ high, and no NaN")
    # In the rows' own precision, since float32 points clipped to 0.3 lie just above it.
    outside = ((rows < low.astype(rows.dtype)) | (rows > high.astype(rows.dtype))).any(axis=1)
    if outside.any():
        raise ValueError(f"row {np.argmax(outside)} of x lies outside the bounds")
    return low, high


def _cross(
    nn: NearestNeighbor,
    found: ExactRadius,
    nearest: NDArray,
    rows: NDArray,
    low: NDArray,
    high: NDArray,
    norm: float,
    errors: dict[int, str],
) -> NDArray:
    """Move the witnesses in `rows` into their nearest wrong cells. Returns the cells' indices (n,), or −1."""
    targets = np.full(len(nearest), -1)
    # Moving along a column that is constant in the training set never helps.
    points, varies = nn.search.points, nn.search.varies
    if not varies.any():  # All the training points are one, under several labels.
        found.radius[rows], targets[rows] = 0, np.argmax(nn.labels != nn.labels[0])
        return targets
    low, high = low[varies], high[varies]
    first_floors = FirstFloors(nn.search, low, high, norm)
    labels = nn.labels[nearest]
    guards = {label: Guards(points, np.flatnonzero(nn.labels == label)) for label in set(labels[rows])}
    rows = rows[np.argsort(labels[rows], kind="stable")]  # One class's guards then stay in the cache.

    def work(block: slice) -> None:
        batch = rows[block]
        starts = found.witness[batch].compress(varies, axis=1)
        all_floors = first_floors(starts, points[nearest[batch]].astype(float))
        for row, x, (floors, scores) in zip(batch, starts, all_floors, strict=True):
            search = CellSearch(points, guards[labels[row]], x, np.minimum(low, x), np.maximum(high, x), norm)
            try:
                if crossing := search.nearest_crossing(floors, scores):
                    found.radius[row], found.witness[row, varies], targets[row] = crossing
            except SolverError as error:
                errors[row] = str(error)

    size = min(BLOCK_ROWS, 1 + MOST_SCORES // len(points), math.ceil(len(rows) / thread_count()))
    for_each_block(work, len(rows), size)
    return targets


def _check_witnesses(
    nn: NearestNeighbor, found: ExactRadius, y: NDArray, targets: NDArray, errors: dict[int, str]
) -> None:
    """Give the classifier itself the last word."""
    rows = np.flatnonzero(targets >= 0)
    found.status[rows] = "ok"
    points = nn.search.points
    for row in rows[nn.predict(found.witness[rows]) == y[rows]]:
        if (points[nn.labels == y[row]] == points[targets[row]]).all(axis=1).any():
            found.status[row] = "ambiguous"
        else:
            errors[row] = "the classifier did not misclassify the witness"
