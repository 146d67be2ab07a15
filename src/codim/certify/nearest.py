"""The exact robustness radius of a nearest-neighbour classifier."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.blocks import for_each_block, thread_count
from codim.certify.cells import CellSearch, Guards
from codim.certify.floors import FirstFloors
from codim.certify.polyhedra import SolverError
from codim.certify.radius import Radius
from codim.geometry.points import as_labels, as_points
from codim.geometry.threat import Threat
from codim.models.nearest_neighbor import NearestNeighbor
from codim.neighbors.search import BLOCK_ROWS, MOST_SCORES
from codim.progress import Progress


def neighbor_radius(nn: NearestNeighbor, x: NDArray, y: Any, threat: Threat) -> Radius:
    """Find the radii of `x` (n, ...) with labels `y` (n,). A training point with two labels is wrong for both."""
    rows = as_points(x, "x", nn.search.width)
    y = as_labels(y, "y", len(rows))
    if unknown := set(y.tolist()) - set(nn.labels.tolist()):
        raise ValueError(f"y holds the label {unknown.pop()!r}, which no training point has")
    nearest = nn.search.nearest(rows)[:, 0]
    correct = nn.labels[nearest] == y
    radius = np.where(correct, np.inf, 0.0)
    found = Radius(radius, radius, rows.astype(float), np.where(correct, "unreachable", "misclassified"))
    errors: dict[int, str] = {}
    if correct.any() and np.any(nn.labels != nn.labels[0]):
        targets = _cross(nn, found, nearest, np.flatnonzero(correct), threat, errors)
        _check_witnesses(nn, found, y, targets, errors)
    if errors:
        found.status[list(errors)], radius[list(errors)] = "failed", np.inf
        message = f"{len(errors)} of {len(y)} points have no radius. Row {min(errors)}: {errors[min(errors)]}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    found.witness[radius == np.inf] = np.nan
    return Radius(np.where(found.failed, 0, radius), radius, found.witness.reshape(x.shape), found.status)


def _cross(
    nn: NearestNeighbor, found: Radius, nearest: NDArray, rows: NDArray, threat: Threat, errors: dict[int, str]
) -> NDArray:
    """Move the witnesses in `rows` into their nearest wrong cells. Returns the cells' indices (n,), or −1."""
    targets = np.full(len(nearest), -1)
    # Moving along a column that is constant in the training set never helps.
    points, varies = nn.search.points, nn.search.varies
    if not varies.any():  # All the training points are one, under several labels.
        found.lower[rows], targets[rows] = 0, np.argmax(nn.labels != nn.labels[0])
        return targets
    low, high = (np.broadcast_to(side, varies.shape)[varies] for side in threat.bounds or (-np.inf, np.inf))
    first_floors = FirstFloors(nn.search, low, high, threat.norm)
    labels = nn.labels[nearest]
    guards = {label: Guards(points, np.flatnonzero(nn.labels == label)) for label in set(labels[rows])}
    rows = rows[np.argsort(labels[rows], kind="stable")]  # One class's guards then stay in the cache.
    progress = Progress("radii", len(rows))

    def work(block: slice) -> None:
        batch = rows[block]
        starts = found.witness[batch].compress(varies, axis=1)
        all_floors = first_floors(starts, points[nearest[batch]].astype(float))
        for row, x, (floors, scores) in zip(batch, starts, all_floors, strict=True):
            least, most = (side[varies] for side in threat.box(found.witness[row]))
            search = CellSearch(points, guards[labels[row]], x, least, most, threat.norm)
            try:
                if crossing := search.nearest_crossing(floors, scores):
                    found.lower[row], found.witness[row, varies], targets[row] = crossing
            except SolverError as error:
                errors[row] = str(error)
            progress.advance()

    size = min(BLOCK_ROWS, 1 + MOST_SCORES // len(points), math.ceil(len(rows) / thread_count()))
    for_each_block(work, len(rows), size, progress)
    return targets


def _check_witnesses(nn: NearestNeighbor, found: Radius, y: NDArray, targets: NDArray, errors: dict[int, str]) -> None:
    """Give the classifier itself the last word."""
    rows = np.flatnonzero(targets >= 0)
    found.status[rows] = "ok"
    points = nn.search.points
    for row in rows[nn.predict(found.witness[rows]) == y[rows]]:
        if (points[nn.labels == y[row]] == points[targets[row]]).all(axis=1).any():
            found.status[row] = "ambiguous"
        else:
            errors[row] = "the classifier did not misclassify the witness"
