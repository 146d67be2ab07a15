"""The nearest error that a classifier's answers alone lead to: its labels, and its scores if it has any.

Each point has several searches, which start toward different classes. The worse half drops out after each stage.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from codim.attacks.gradient_free_moves import POPULATION, Generator, poll, scatter, swap, tilt, trim, vote, widest
from codim.attacks.queries import MOST_VALUES, Queries
from codim.attacks.stages import Stages
from codim.geometry.threat import Threat
from codim.models.classifier import Classifier

_STAGES, _LAST_ROUNDS = ((8, 1), (4, 2), (2, 3)), 24  # searches for each point, and their rounds
_GOALS, _PATIENCE, _LEAST_GAIN = 4, 3, 0.003
_SCALES = np.geomspace(2**-10, 2**8, 37)  # of the features' spans


def without_gradients(
    classifier: Classifier,
    x: NDArray,
    y: NDArray,
    threat: Threat,
    others: NDArray,
    effort: float,
    rng: Generator,
    known: Sequence[NDArray] = (),
) -> NDArray:
    """The nearest errors found, shaped like `x` (n, ...), and NaN where there is none.

    `classifier` gives `x` the labels `y`. Searches start toward `others` (m, ...), and from the `known` errors or NaNs.
    """
    scaled = [(round(most * effort), rounds) for most, rounds in _STAGES]
    stages = [(searches, rounds) for searches, rounds in scaled if searches > 1]
    stages.append((1, math.ceil(_LAST_ROUNDS * effort)))
    size = 1 + MOST_VALUES // max(len(others), stages[0][0] * _GOALS * x[0].size)
    progress = Stages("attack without gradients", math.ceil(len(x) / size) * (1 + len(stages)))
    witness = np.full_like(x, math.nan)
    some = Queries.about(classifier, x[: len(others)], y[: len(others)], threat, progress)
    if not len(some.free):
        return witness
    starts = _Starts(some, others)
    for first in range(0, len(x), size):
        part = slice(first, first + size)
        queries = Queries.about(classifier, x[part], y[part], threat, progress)
        progress.begin(len(queries.x) * stages[0][0] * 200)
        queries = starts.searches(queries, stages[0][0], [errors[part] for errors in known], rng)
        queries = _run_stages(queries, stages, math.ceil(_PATIENCE * max(1, effort)), rng)
        rows = np.flatnonzero(np.isfinite(queries.distance))
        witness[first + rows] = queries.points(rows, queries.offset[rows])
    progress.finish()
    return witness


def _run_stages(queries: Queries, stages: list[tuple[int, int]], patience: int, rng: Generator) -> Queries:
    """Each point's best search at the end. In `queries`, a point's searches follow each other."""
    count, values = len(queries.x) // stages[0][0], widest(len(queries.free)) * len(queries.free)
    normals, failures = np.zeros_like(queries.offset), np.zeros((len(queries.x), 3 if queries.norm == 2 else 2), int)
    for searches, rounds in stages:
        ranks = queries.distance.reshape(count, -1).argsort(1, kind="stable")
        first_rows = ranks.shape[1] * np.arange(count)[:, None]
        kept = (first_rows + ranks[:, :searches]).ravel()
        # A move that has given up gets one more try in each stage.
        queries, normals, failures = queries.take(kept), normals[kept], failures[kept].clip(max=patience - 1)
        moves: list[Callable[..., None]] = [partial(tilt, normals=normals)]
        moves += [trim, swap] if queries.norm == 2 else [vote]
        queries.stages.begin(len(kept) * min(rounds, 2 * patience) * (200 + widest(len(queries.free))))
        for _ in range(rounds):
            gains = np.zeros(failures.shape)
            for move, failed, gain in zip(moves, failures.T, gains.T, strict=True):
                before = queries.distance.copy()
                rows = np.flatnonzero((failed < patience) & np.isfinite(before) & (before > 0))
                for block in _blocks(rows, values):
                    move(queries, block, rng)
                gain[rows] = 1 - queries.distance[rows] / before[rows]
            outdone = gains < (gains.max(1, keepdims=True) - _LEAST_GAIN) / 5
            failures = np.where(outdone | (gains < _LEAST_GAIN), failures + 1 + outdone, 0)
    return queries


def _blocks(rows: NDArray, values: int) -> list[NDArray]:
    """Split `rows` into parts that fit in memory, if each row takes this many `values`."""
    size = 1 + 2 * MOST_VALUES // values
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _nearest(queries: Queries, each: int) -> NDArray:
    """Give every search the least distance among the `each` searches of its point."""
    return queries.distance.reshape(-1, each).min(1).repeat(each)


class _Starts:
    """Finds first errors: toward other points, along single features, and in random directions ever farther out."""

    def __init__(self, queries: Queries, others: NDArray) -> None:
        self.goals = others.reshape(len(others), -1)[:, queries.free].clip(queries.low, queries.high)
        hosts = np.arange(len(others)) % len(queries.x)  # which lend their fixed features
        labels = queries.classifier.predict(queries.points(hosts, self.goals - queries.centre[hosts]))
        self.classes, self.labels = np.unique(labels, return_inverse=True)
        spans = np.ptp(self.goals, axis=0)
        self.spans = np.where(spans > 0, spans, spans.max() or np.abs(self.goals).max() or 1)

    def searches(self, queries: Queries, each: int, known: list[NDArray], rng: Generator) -> Queries:
        """Start `each` searches in a row for every point of `queries`."""
        count, features = queries.centre.shape
        goals = self._nearest_rivals(queries, each).reshape(count * each, _GOALS)
        queries = queries.take(np.arange(count).repeat(each))
        queries.race(np.arange(count * each), self.goals[goals] - queries.centre[:, None])
        last = np.arange(1, count + 1) * each - 1
        for errors in known:
            offsets = errors.reshape(count, -1)[:, queries.free] - queries.centre[last]
            found = np.isfinite(offsets).all(1)
            queries.race(last[found] + 1 - each, offsets[found, None])
        if features <= widest(features) and queries.x.ndim == 2:
            axes = np.concatenate([np.diag(self.spans), -np.diag(self.spans)])
            for rows in _blocks(last, axes.size):
                queries.race(rows, np.broadcast_to(axes, (len(rows), *axes.shape)))
        self._toward_all(queries, each)
        self._outward(queries, each, rng)
        return queries

    def _toward_all(self, queries: Queries, each: int) -> None:
        """Try every goal for a point with no error, since a goal's label may differ with the point's fixed features."""
        lost = np.flatnonzero(np.isinf(_nearest(queries, each)))
        shares = np.resize(np.arange(len(self.goals)), (each, math.ceil(len(self.goals) / each)))
        for rows in _blocks(lost, shares.shape[1] * len(queries.free)):
            queries.race(rows, self.goals[shares[rows % each]] - queries.centre[rows, None])

    def _outward(self, queries: Queries, each: int, rng: Generator) -> None:
        """Sample at growing scales, since errors may fill a bounded region that the rays pass through or miss.

        That is for the searches with no error, and for each point's last search, which looks for a nearer one.
        """
        before, is_last = queries.distance.copy(), np.arange(len(queries.x)) % each == each - 1
        best, least = np.zeros_like(queries.offset), np.full(len(queries.x), math.inf)
        leaning, values = np.zeros_like(queries.offset), POPULATION * len(queries.free)
        for sides in _SCALES[:, None] * self.spans:
            nearest = _nearest(queries, each)
            suits = np.isinf(nearest) | ((sides.min() < nearest) & (queries.lengths(sides) > nearest / 4))
            for rows in _blocks(np.flatnonzero(suits & (is_last | np.isinf(queries.distance))), values):
                best[rows], least[rows] = scatter(queries, rows, rng, best[rows], least[rows], sides)
            for rows in _blocks(np.flatnonzero(is_last & np.isinf(_nearest(queries, each))), values):
                leaning[rows], _ = poll(queries, rows, rng, leaning[rows], sides[None])
        moved = np.flatnonzero(queries.distance < before)
        queries.race(moved, queries.offset[moved, None])

    def _nearest_rivals(self, queries: Queries, each: int) -> NDArray:
        """Indices (n, each, goals) of near points. Each class gets a search, nearest first, before any gets two."""
        apart, goals = cdist(queries.centre, self.goals, "sqeuclidean"), []
        members = [np.flatnonzero(self.labels == label) for label in range(len(self.classes))]
        nearest = np.stack([apart[:, rows].min(1) for rows in members], 1)
        own = queries.y[:, None] == self.classes
        for distances, order, rivals in zip(
            apart, np.where(own, math.inf, nearest).argsort(1), (~own).sum(1).clip(1, each), strict=True
        ):
            ranked = [members[label][distances[members[label]].argsort()] for label in order[:rivals]]
            places = np.arange(each)[:, None] // rivals * _GOALS + np.arange(_GOALS)
            goals.append([ranked[search % rivals].take(places[search], mode="wrap") for search in range(each)])
        return np.array(goals)
