"""Ways to bring a known error nearer without gradients. Most take the `rows` of `queries` that have one."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idctn

from codim.attacks.queries import MOST_VALUES, Queries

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
