"""Search for each point's nearest error with a classifier's labels or scores alone."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idctn
from scipy.spatial.distance import cdist

from codim.attacks.queries import MOST_VALUES, Queries, Stages
from codim.geometry.threat import Threat
from codim.models.classifier import Classifier

Generator = np.random.Generator
POPULATION = 32
_MOST_PROBES, _MOST_GROUPS, _GENERATIONS = 256, 64, 6


def widest(features: int) -> int:
    """The most offsets that a move holds for one row."""
    return max(POPULATION, min(features, _MOST_PROBES, 2 * MOST_VALUES // features))


def tilt(queries: Queries, rows: NDArray, rng: Generator, normals: NDArray) -> None:
    """Correct the estimated `normals` (n, f) of smooth boundaries, and head for the nearest point of their planes.

    Probes at right angles to the old normal tell which way it is off, and a bisection of the angle how far.
    """
    offset, centre = queries.offset[rows], queries.centre[rows]
    low, high, length = queries.low - centre, queries.high - centre, np.linalg.norm(offset, axis=1, keepdims=True)
    normal = _unit(np.where(normals[rows].any(1, keepdims=True), normals[rows], offset))
    reach = length * 10 ** rng.uniform(-1.5, -0.5)
    # Clipped probes would lean to one side, so they surround a point of the boundary that is clear of the box.
    margin = np.minimum(2 * reach / math.sqrt(offset.shape[1]), (high - low) / 4)
    inner, outer, limits = np.zeros_like(length), np.full_like(length, 2), (low + margin, high - margin)
    for _ in range(14):
        middle = (inner + outer) / 2
        wrong = queries.fools(rows, (middle * offset).clip(*limits))[:, None]
        inner, outer = np.where(wrong, inner, middle), np.where(wrong, middle, outer)
    anchor, waves = (outer * offset).clip(*limits), _waves(queries, rng)
    probes = (normal @ -waves.T)[..., None] * normal[:, None]
    probes += waves
    probes *= reach[:, None]
    probes += anchor[:, None]
    leads = queries.leads(rows, probes, keep=False)
    level = queries.leads(rows, anchor)[:, None] if queries.has_scores else 0
    aside = (level - leads) @ waves
    aside = _unit(aside - normal * (aside * normal).sum(1, keepdims=True))
    angle = np.full_like(length, math.pi / 4)
    for halving in range(7):
        wrong = queries.fools(rows, anchor + reach * (aside * np.cos(angle) - normal * np.sin(angle)))
        angle += np.where(wrong, 1, -1)[:, None] * math.pi / 2 ** (halving + 3)
    normals[rows] = normal = normal * np.cos(angle) + aside * np.sin(angle)
    steepest, height = normal if queries.norm == 2 else np.sign(normal), (normal * offset).sum(1, keepdims=True)
    size = np.full_like(length, 1e-3) * queries.distance[rows, None]
    for _ in range(6):  # the box takes part of each step
        size *= np.abs(height) / (normal * (size * steepest).clip(low, high)).sum(1, keepdims=True).clip(1e-9 * length)
    shares = 0.5 ** np.arange(6)[:, None]  # the boundary may curve away from the plane
    blends = offset[:, None] + shares * ((size * steepest).clip(low, high) - offset)[:, None]
    queries.race(rows, blends * (queries.distance[rows, None] / queries.lengths(blends).clip(1e-300))[..., None])


def trim(queries: Queries, rows: NDArray, rng: Generator) -> None:
    """Find how far each feature alone can go back, and take those moves in turn. This suits steps, under L2."""
    offset, count = queries.offset[rows], min(_MOST_GROUPS, len(queries.free))
    groups = rng.permutation(len(queries.free)) % count == np.arange(count)[:, None]
    squares = offset**2 @ groups.T
    kept, (row, group) = np.ones_like(squares), np.nonzero(squares)

    def fooled_with(share: NDArray) -> NDArray:
        wrong = queries.fools(rows[row], offset[row] * np.where(groups[group], share[:, None], 1))
        kept[row[wrong], group[wrong]] = share[wrong]
        return wrong

    slack = fooled_with(np.full(len(row), 0.99))
    row, group = row[slack], group[slack]
    needed = ~fooled_with(np.zeros(len(row)))
    row, group = row[needed], group[needed]
    for halving in range(1, 9):
        fooled_with(kept[row, group] - 0.99 / 2**halving)
    savings = squares * (1 - kept**2)
    for best in (-savings).argsort(1).T[: np.count_nonzero(savings, 1).max(initial=0)]:
        row = np.flatnonzero(savings[np.arange(len(rows)), best] > 0)
        group = best[row]
        tried = offset[row] * np.where(groups[group], kept[row, group, None], 1)
        wrong = queries.fools(rows[row], tried)
        offset[row[wrong]] = tried[wrong]


def swap(queries: Queries, rows: NDArray, rng: Generator) -> None:
    """Give up the change of a feature or two, and spend what that saves on others. This suits steps, under L2."""
    each, shape = np.arange(len(rows)), (len(rows), POPULATION, len(queries.free))
    parent, least, before = queries.offset[rows], np.full(len(rows), math.inf), queries.distance[rows]
    for _ in range(_GENERATIONS):
        radius, children = 0.99 * queries.distance[rows], np.repeat(parent[:, None], POPULATION, 1)
        row, child = np.indices(shape[:2])
        changed = np.abs(parent).argsort(1)[:, ::-1]
        for chance in (1, 0.4):
            rank = (rng.random(shape[:2]) * np.count_nonzero(parent, 1)[:, None]).astype(int)
            share = np.where(rng.random(shape[:2]) < 0.6, 0, rng.random(shape[:2]))
            children[row, child, changed[row, rank]] *= np.where(rng.random(shape[:2]) < chance, share, 1)
        push = np.zeros(shape)
        for chance in (0.15, 0.3, 0.5, 1):
            push[row, child, rng.integers(shape[2], size=shape[:2])] = rng.normal(size=shape[:2]) * (
                rng.random(shape[:2]) < chance
            )
        push = _unit(push)
        along, spare = np.einsum("...i,...i", children, push), radius[:, None] ** 2 - queries.lengths(children) ** 2
        size = (np.sqrt(along**2 + spare.clip(0)) - along) * np.minimum(1, rng.uniform(0.1, 1.8, shape[:2]))
        children = queries.within(children + size[..., None] * push, radius[:, None])
        leads = queries.leads(rows, children)
        best = leads.argmin(1)
        fooled, better = leads[each, best] < 0, (leads[each, best] < least) & queries.has_scores
        parent = np.where((fooled | better)[:, None], children[each, best], parent)
        least = np.where(fooled, math.inf, np.minimum(least, leads[each, best]))
    trim(queries, rows[queries.distance[rows] < before], rng)


def vote(queries: Queries, rows: NDArray, rng: Generator) -> None:
    """Learn which corners of the ball do harm, by the cross-entropy method. This suits steps, under L∞."""
    leaning, radius = 0.6 * queries.offset[rows] / queries.distance[rows, None], queries.distance[rows]
    for _ in range(_GENERATIONS):
        leaning, fooled = poll(queries, rows, rng, leaning, radius[:, None])
        radius = 0.98 * queries.distance[rows] if queries.has_scores else radius * np.exp(0.4 * (0.3 - fooled))
    shapes = [np.sign(leaning), (2 * leaning).clip(-1, 1), queries.offset[rows] / queries.distance[rows, None]]
    queries.race(rows, np.stack(shapes, 1) * queries.distance[rows, None, None])


def poll(queries: Queries, rows: NDArray, rng: Generator, leaning: NDArray, sides: NDArray) -> tuple[NDArray, NDArray]:
    """Try corners of a box with these half-`sides`, whose signs have the means `leaning` (m, f).

    Returns the means moved toward the most harmful corners, and the share (m,) of corners that fooled each row.
    """
    draws = rng.random((len(rows), POPULATION, len(queries.free)), np.float32) * 2 - 1
    corners = np.where(draws < leaning[:, None], 1.0, -1.0)
    corners *= np.minimum(1, 10 * rng.random(corners.shape[1:]))  # harm need not grow all the way to a corner
    leads = queries.leads(rows, corners * sides[:, None])
    elite = leads <= np.sort(leads)[:, [POPULATION // 4 if queries.has_scores else 0]]
    pull = np.einsum("mk,mkf->mf", elite / elite.sum(1, keepdims=True) - 1 / POPULATION, corners)
    return (leaning + 0.7 * pull).clip(-0.92, 0.92), (leads < 0).mean(1)


def scatter(
    queries: Queries, rows: NDArray, rng: Generator, best: NDArray, least: NDArray, sides: NDArray
) -> tuple[NDArray, NDArray]:
    """Try random changes of few or many features, on the scale of `sides` (f,). The rows need have no error yet.

    With scores, half are smaller and surround `best` (m, f), whose lead is the `least` (m,). Returns both, updated.
    """
    shape, each = (len(rows), POPULATION, len(sides)), np.arange(len(rows))
    ranks, density = rng.random(shape, np.float32), len(sides) ** rng.uniform(-1, 0.5, (*shape[:2], 1))
    chosen = ranks <= np.maximum(density, ranks.min(2, keepdims=True))
    offsets = np.where(chosen, rng.uniform(-1, 1, shape) * sides, 0)
    if queries.has_scores:
        offsets[:, ::2] = best[:, None] + offsets[:, ::2] * 2 ** rng.uniform(-6, 0, (len(rows), POPULATION // 2, 1))
    centre = queries.centre[rows, None]
    offsets = queries.within(offsets, queries.distance[rows, None].clip(max=1e300))
    leads = queries.leads(rows, offsets := offsets.clip(queries.low - centre, queries.high - centre))
    lower = leads.min(1) < least
    return np.where(lower[:, None], offsets[each, leads.argmin(1)], best), np.minimum(least, leads.min(1))


def _waves(queries: Queries, rng: Generator) -> NDArray:
    """Directions (k, f) at right angles to each other, each spread over all features. An image's are mostly coarse."""
    free, is_image = queries.free, queries.x.ndim > 2
    shape = queries.x.shape[1:] if is_image else free.shape
    count, size = min(math.prod(shape), widest(len(free))), math.prod(shape)
    frequency = np.indices(shape).reshape(len(shape), size).max(0) + 1.0
    spikes = np.zeros((count, size))
    chosen = (rng.exponential(size=size) * frequency ** (2 * is_image)).argsort()[:count]
    spikes[np.arange(count), chosen] = rng.choice([-1, 1], count)
    waves = idctn(spikes.reshape(count, *shape), axes=range(1, 1 + len(shape)), norm="ortho").reshape(count, size)
    return waves[:, free] if is_image else rng.permutation(waves, axis=1) * rng.choice([-1, 1], size)


def _unit(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


# The nearest error that a classifier's answers alone lead to: its labels, and its scores if it has any.
#
# Each point has several searches, which start toward different classes. The worse half drops out after each stage.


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
