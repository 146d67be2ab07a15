"""Rows that lie among another class than their own, and so may be mislabelled."""

import numpy as np
from numpy.typing import NDArray

from codim.neighbors.search import NeighborSearch

_NEIGHBORS, _SCREENING_ROWS, _CANDIDATES = 5, 5000, 1000


def suspects(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Find the suspect rows of `x` (n, ...), worst first, with their scores and the classes that they lie among.

    A score is (a − b)/(a + b), for the mean L2 distances a to the five nearest other rows of the row's own class, and b
    to those of the nearest other class. A sample of the rows screens for candidates, which keeps the cost linear.
    """
    rows = everything = np.arange(len(y))
    if len(y) > _SCREENING_ROWS:
        sample = np.sort(np.random.default_rng(0).permutation(len(y))[:_SCREENING_ROWS])
        rows = np.argsort(-_scores(x, y, everything, sample)[0], kind="stable")[:_CANDIDATES]
    scores, among = _scores(x, y, rows, everything)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > 0)]
    return rows[order], scores[order], among[order]


def _scores(x: NDArray, y: NDArray, rows: NDArray, reference: NDArray) -> tuple[NDArray, NDArray]:
    own, other, among = np.full(len(rows), np.nan), np.full(len(rows), np.inf), np.full(len(rows), -1)
    queries = x if len(rows) == len(x) else x[rows]
    for label in np.unique(y[reference]):
        members = reference[y[reference] == label]
        distances, found = NeighborSearch(x[members]).neighbors(queries, min(_NEIGHBORS + 1, len(members)))
        counted = members[found] != rows[:, None]
        counted &= counted.cumsum(1) <= _NEIGHBORS
        mean = np.divide((distances * counted).sum(1), counted.sum(1), np.full(len(rows), np.nan), where=counted.any(1))
        own = np.where(y[rows] == label, mean, own)
        nearer = (y[rows] != label) & (mean < other)
        other[nearer], among[nearer] = mean[nearer], label
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((own - other) / (own + other)), among
