"""Ask a classifier about changed points, in stages whose progress is reported."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from codim.geometry.threat import Threat
from codim.models.classifier import Classifier
from codim.progress import Progress

_TICKS = 10_000  # in a stage


class Stages:
    """Gives each of `count` stages an equal part of a `Progress`, and fills it as the model is asked about points."""

    def __init__(self, task: str, count: int) -> None:
        self.progress, self.count = Progress(task, count * _TICKS), count
        self.begun, self.ticks, self.asked, self.expected = 0, 0, 0, 0.0

    def begin(self, expected: float) -> None:
        """Start the next stage, which will ask about roughly this many points."""
        self._reach(self.begun)
        self.begun, self.asked, self.expected = self.begun + 1, 0, max(expected, 1)

    def ask(self, points: int) -> None:
        if self.begun:
            self.asked += points
            share = self.asked / self.expected
            # A stage slows down toward its end, so that it keeps moving if it runs over its estimate.
            self._reach(self.begun - 1 + (share if share < 0.5 else 1 - 0.25 / share))

    def finish(self) -> None:
        self._reach(self.count)

    def _reach(self, stage: float) -> None:
        if (ticks := int(stage * _TICKS)) > self.ticks:
            self.progress.advance(ticks - self.ticks)
            self.ticks = ticks


MOST_VALUES = 2**21  # in the points of one call to the classifier
MOST_POINTS = 2**12  # in one call too: each has a score for every class, and Ctrl-C waits for native code
_HALVINGS = 12


@dataclass
class Queries:
    """Asks about offsets (f,) to the `free` features of the rows of `x`, and only about what the threat allows."""

    classifier: Classifier
    has_scores: bool
    norm: float
    free: NDArray  # (f,) indices into a flattened point
    x: NDArray  # (n, ...)
    y: NDArray  # (n,) as the classifier gives them
    low: NDArray  # (f,)
    high: NDArray
    centre: NDArray  # (n, f): the free features of x, in float64
    offset: NDArray  # (n, f) to the nearest error so far
    distance: NDArray  # (n,) its length, or inf
    stages: Stages  # which count the queries

    @classmethod
    def about(cls, classifier: Classifier, x: NDArray, y: NDArray, threat: Threat, stages: Stages) -> Queries:
        rows = x.reshape(len(x), -1)
        low, high = (np.full(rows.shape[1], side, x.dtype) for side in threat.bounds or (-math.inf, math.inf))
        free = np.flatnonzero((low < high) & (True if threat.fixed is None else ~threat.fixed))
        centre, unknown = rows[:, free].astype(float), np.full(len(x), math.inf)
        limits = low[free].astype(float), high[free].astype(float)
        return cls(
            classifier, classifier.has_scores, threat.norm, free, x, y, *limits, centre, 0 * centre, unknown, stages
        )

    def take(self, rows: NDArray) -> Queries:
        """A search of its own for each of `rows`, which may repeat."""
        return replace(self, **{name: getattr(self, name)[rows] for name in ("x", "y", "centre", "offset", "distance")})

    def points(self, rows: NDArray, offsets: NDArray) -> NDArray:
        values = self.centre[rows]
        values += offsets
        np.minimum(np.maximum(values, self.low, out=values), self.high, out=values)
        if len(self.free) == self.x[0].size:
            return values.astype(self.x.dtype, copy=False).reshape(-1, *self.x.shape[1:])
        points = self.x[rows].reshape(len(rows), self.x[0].size)
        points[:, self.free] = values
        return points.reshape(-1, *self.x.shape[1:])

    def lengths(self, offsets: NDArray) -> NDArray:
        return np.sqrt(np.einsum("...i,...i", offsets, offsets)) if self.norm == 2 else np.abs(offsets).max(-1)

    def within(self, offsets: NDArray, radius: NDArray) -> NDArray:
        """Project `offsets` (..., f) into balls of `radius` (...)."""
        if self.norm == 2:
            return offsets * (radius / np.maximum(self.lengths(offsets), radius).clip(1e-300))[..., None]
        return offsets.clip(-radius[..., None], radius[..., None])

    def fools(self, rows: NDArray, offsets: NDArray) -> NDArray[np.bool_]:
        """Whether `offsets` (m, ..., f) make errors (m, ...) of the `rows` (m,)."""
        return self._ask(rows, offsets, scored=False, keep=True) < 0

    def leads(self, rows: NDArray, offsets: NDArray, keep: bool = True) -> NDArray:
        """How far (m, ...) the true class is ahead after `offsets` (m, ..., f). Labels alone make that 1 or −1."""
        return self._ask(rows, offsets, self.has_scores, keep)

    def race(self, rows: NDArray, offsets: NDArray) -> None:
        """Bisect for the smallest ball in which one of each row's `offsets` (m, k, f) still fools it."""
        inner, outer = np.zeros(len(rows)), np.minimum(self.distance[rows], self.lengths(offsets).max(1))
        owner, rival = np.nonzero(self.fools(rows, self.within(offsets, outer[:, None])))
        offsets = offsets[owner, rival]
        for _ in range(_HALVINGS):
            middle = (inner + outer) / 2
            wrong = self.fools(rows[owner], self.within(offsets, middle[owner]))
            fooled = np.bincount(owner[wrong], minlength=len(rows)) > 0
            inner, outer = np.where(fooled, inner, middle), np.where(fooled, middle, outer)
            owner, offsets = owner[wrong | ~fooled[owner]], offsets[wrong | ~fooled[owner]]

    def _ask(self, rows: NDArray, offsets: NDArray, scored: bool, keep: bool) -> NDArray:
        shape, size = offsets.shape[:-1], min(MOST_POINTS, 1 + MOST_VALUES // self.x[0].size)
        rows, offsets = rows.repeat(math.prod(shape[1:])), offsets.reshape(-1, len(self.free))
        leads = np.empty(len(rows))
        for first in range(0, len(rows), size):
            part = slice(first, first + size)
            points = self.points(rows[part], offsets[part])
            leads[part] = (self._lead if scored else self._side)(rows[part], points)
            self.stages.ask(len(points))
            if keep and (suspect := leads[part] <= 0).any():
                self._keep(rows[part][suspect], points[suspect], confirmed=not scored)
        return leads.reshape(shape)

    def _side(self, rows: NDArray, points: NDArray) -> NDArray:
        return np.where(self.classifier.predict(points) == self.y[rows], 1.0, -1.0)

    def _lead(self, rows: NDArray, points: NDArray) -> NDArray:
        scores, classes = np.nan_to_num(self.classifier.scores(points).double().numpy()), self.classifier.classes
        own = self.y[rows, None] == (np.arange(scores.shape[1]) if classes is None else classes)
        return (np.where(own, scores, -math.inf).max(1) - np.where(own, -math.inf, scores).max(1)).clip(-1e30, 1e30)

    def _keep(self, rows: NDArray, points: NDArray, confirmed: bool) -> None:
        """Keep the nearer errors. Scores only guide a search: an error is what `predict` gets wrong."""
        offsets = points.reshape(len(rows), self.x[0].size).take(self.free, 1) - self.centre[rows]
        distance = self.lengths(offsets)
        nearer = np.flatnonzero(distance < self.distance[rows])
        nearer = nearer[distance[nearer].argsort(kind="stable")]
        nearer = nearer[np.unique(rows[nearer], return_index=True)[1]]
        if len(nearer) and not confirmed:
            nearer = nearer[self._side(rows[nearer], points[nearer]) < 0]
        self.offset[rows[nearer]], self.distance[rows[nearer]] = offsets[nearer], distance[nearer]
