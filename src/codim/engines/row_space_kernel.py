"""L2 ascent on a one-hidden-layer ReLU net, in hidden-unit coordinates (docs/library.md).

A perturbation is δ = a·δ₀ + Wᵀc. The kernel keeps c, a, p = Wδ and ‖δ‖², and never forms δ. The
gradient is Wᵀu, where u mixes the rivals' output weights over the active units.

A step is a chain of roots and divisions, each waiting for the last. So a block of points steps together, one in each
lane of a vector. A set of its points, or of a point's units, is an integer with a bit for each.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from codim.engines.vectors import (
    BLOCK,
    LANES,
    capped,
    larger,
    largest,
    load,
    load_block,
    lowest,
    sqrt,
    store,
    total,
    where,
)
from codim.kernels import kernel

# Reordered sums let the loops vectorise. NaN keeps its meaning, so that divergence shows.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_compiled = kernel(fastmath=_REORDER, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=_REORDER, error_model="numpy")
_BLOCK_VALUES = 2**16  # of a block's rows, which should stay in the processor's cache
_Z, _P, _C, _U, _GU, _CONTRAST = range(6)  # a point's rows; the last comes once for each rival
# A point's numbers. Until a unit flips, its steps gather in two of them: c is keep·c + push·u, and p likewise.
_STEPS_LEFT, _KEEP, _PUSH, _A, _SQUARE, _SLOPE_SQUARE, _ALONG, _MARGIN = range(8)
# No unit flips while (1 − keep)·[the first of these] + push·[the second] < 1.
_FLIP_BY_SHRINKING, _FLIP_BY_PUSHING = 8, 9


@_compiled
def climb(
    z: NDArray,
    start: NDArray,
    start_length: NDArray,
    y: NDArray,
    w2: NDArray,
    b2: NDArray,
    pulls: NDArray,
    basis: NDArray,
    lift: NDArray,
    budgets: NDArray,
    steps: int,
    step_size: float,
    floor: float,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return c (budgets, n, h), a (budgets, n) and whether each point stalled (budgets, n).

    z (n, h) holds the clean pre-activations, start (n, h) is Wδ₀ and start_length (n,) is ‖δ₀‖.
    `basis` is G = WWᵀ (h, h) with an empty `lift`, or else W (h, d) with `lift` = Wᵀ. Its sides are whole `LANES`.
    pulls (n, rivals, basis columns) holds (active ⊙ (w2[rival] − w2[y]))·basis at the start.
    Where the cross-entropy's gradient is shorter than `floor`, the step shrinks in proportion.
    """
    n, h = z.shape
    rivals, width = pulls.shape[1:]
    c_out = np.empty((len(budgets), n, h), z.dtype)
    a_out, stalled = np.empty((len(budgets), n), z.dtype), np.empty((len(budgets), n), np.bool_)
    block = max(1, min(BLOCK, _BLOCK_VALUES // ((_CONTRAST + rivals) * h + rivals * width)))
    # Budgets share a point's path up to its first projection: the fork, which is kept in the slot `block` further on.
    rows, pull = _aligned_empty(2 * block, _CONTRAST + rivals, h, z), _aligned_empty(2 * block, rivals, width, z)
    active, numbers = np.empty((2 * block, h // LANES), np.int64), np.zeros((_FLIP_BY_PUSHING + 1, 2 * BLOCK))
    offset, share, mixed = np.empty((block, rivals)), np.ones(rivals), np.empty(width, z.dtype)

    for first in range(0, n, block):
        count = min(block, n - first)
        for i in range(BLOCK):
            numbers[_STEPS_LEFT, i] = steps if i < count else 0
        for i in range(count):
            point, true = first + i, y[first + i]
            for r in range(rivals):
                rival = r + (r >= true)
                offset[i, r] = b2[rival] - b2[true]
                for j in range(0, h, LANES):
                    store(rows, (i, _CONTRAST + r, j), load(w2, (rival, j)) - load(w2, (true, j)))
                for j in range(0, width, LANES):
                    store(pull, (i, r, j), load(pulls, (point, r, j)))
            for j in range(0, h, LANES):
                clean, p = load(z, (point, j)), load(start, (point, j))
                store(rows, (i, _Z, j), clean)
                store(rows, (i, _P, j), p)
                store(rows, (i, _C, j), where(0, p))
                active[i, j // LANES] = clean + p > 0
            numbers[_KEEP, i], numbers[_PUSH, i], numbers[_A, i] = 1, 0, 1
            numbers[_SQUARE, i] = float(start_length[point]) ** 2
        stale = (1 << count) - 1

        for b in range(len(budgets)):
            eps, forked = budgets[b], 0
            while True:
                while stale:
                    i, stale = lowest(stale), stale & (stale - 1)
                    if rivals == 1 and not len(lift):
                        _aim_at_one_rival(i, rows, active, numbers, offset, pull)
                        continue
                    if rivals > 1 or floor > 0:
                        numbers[_MARGIN, i] = _weigh_rivals(i, rows, active, offset, share)
                    _aim(i, rows, active, numbers, share, pull, lift, mixed)
                moving, k, reached = _plan_step(numbers, eps, step_size, floor)
                forking = moving & (reached > eps * eps) & ~forked if b + 1 < len(budgets) else 0
                forked |= forking
                _copy(forking, 0, block, rows, pull, active, numbers)
                going = _take_step(numbers, moving, k, reached, eps)
                if not going or eps == 0:
                    break
                stale = flipping = going if rivals > 1 else _flipping_points(going, rows, active, numbers)
                while flipping:
                    i, flipping = lowest(flipping), flipping & (flipping - 1)
                    _commit(i, rows, active, numbers, basis, pull)
            for i in range(count):
                for j in range(0, h, LANES):
                    store(c_out, (b, first + i, j), _row_after_steps(i, j, _C, _U, rows, numbers))
                a_out[b, first + i], stalled[b, first + i] = numbers[_A, i], not numbers[_SLOPE_SQUARE, i] > 0
            _copy(forked, block, 0, rows, pull, active, numbers)  # the others have ended, in any larger ball too
    return c_out, a_out, stalled


@_inlined
def _aligned_empty(slots: int, rows: int, columns: int, like: NDArray) -> NDArray:
    """An empty array in which no vector lies across two cache lines."""
    size = slots * rows * columns
    spacious = np.empty(size + LANES, like.dtype)
    skip = -np.int64(spacious.ctypes.data) % 64 // like.itemsize
    return spacious[skip : skip + size].reshape(slots, rows, columns)


@_inlined
def _plan_step(numbers: NDArray, eps: float, step_size: float, floor: float) -> tuple[int, Any, Any]:
    """The points that move, the multiple k of the gradient that each adds, and ‖δ‖² before the projection."""
    slope = sqrt(load_block(numbers, (_SLOPE_SQUARE, 0)))
    moving = (load_block(numbers, (_STEPS_LEFT, 0)) > 0) & (slope > 0)
    length = where(0, slope) + step_size
    if floor > 0:
        length = length * capped(slope / ((1 + _exp(0 - load_block(numbers, (_MARGIN, 0)))) * floor), 1)
        moving &= ~(length < 1e-9 * eps)  # below rounding, and it would stay so
    k, length = where(moving, length / slope), where(moving, length)
    return moving, k, load_block(numbers, (_SQUARE, 0)) + 2 * k * load_block(numbers, (_ALONG, 0)) + length * length


@_inlined
def _exp(x: Any) -> Any:
    """eˣ to 11 digits, with x held within ±128, as the 512th power of a Taylor sum. C's would go lane by lane."""
    x = capped(0 - capped(x, 128), 128) * (-1 / 512)
    power = 1 + x * (1 / 10)
    for degree in range(9, 0, -1):
        power = 1 + x * (1 / degree) * power
    for _ in range(9):
        power = power * power
    return power


@_inlined
def _take_step(numbers: NDArray, moving: int, k: Any, reached: Any, eps: float) -> int:
    """Step and project. Return the points with steps left."""
    shrink, along = capped(eps / sqrt(reached), 1), load_block(numbers, (_ALONG, 0))
    moved, left = (
        shrink * (along + k * load_block(numbers, (_SLOPE_SQUARE, 0))),
        load_block(numbers, (_STEPS_LEFT, 0)) - 1,
    )
    store(numbers, (_STEPS_LEFT, 0), where(moving, left))
    store(numbers, (_KEEP, 0), shrink * load_block(numbers, (_KEEP, 0)))
    store(numbers, (_PUSH, 0), shrink * (load_block(numbers, (_PUSH, 0)) + k))
    store(numbers, (_A, 0), shrink * load_block(numbers, (_A, 0)))
    store(numbers, (_SQUARE, 0), capped(reached, eps * eps))
    store(numbers, (_ALONG, 0), moved)
    store(numbers, (_MARGIN, 0), load_block(numbers, (_MARGIN, 0)) + (moved - along))
    going: int = moving & (left > 0)
    return going


@_inlined
def _copy(
    points: int, source: int, target: int, rows: NDArray, pull: NDArray, active: NDArray, numbers: NDArray
) -> None:
    """Copy all that a step changes, from each slot `source` + i to the slot `target` + i."""
    while points:
        i, points = lowest(points), points & (points - 1)
        for j in range(0, rows.shape[2], LANES):
            active[target + i, j // LANES] = active[source + i, j // LANES]
            for row in range(_P, _CONTRAST):
                store(rows, (target + i, row, j), load(rows, (source + i, row, j)))
        for r in range(pull.shape[1]):
            for j in range(0, pull.shape[2], LANES):
                store(pull, (target + i, r, j), load(pull, (source + i, r, j)))
        for row in range(len(numbers)):  # a fork's numbers stay clear of the lanes
            numbers[row, i + BLOCK * (target > 0)] = numbers[row, i + BLOCK * (source > 0)]


@_inlined
def _row_after_steps(i: int, j: int, row: int, direction: int, rows: NDArray, numbers: NDArray) -> Any:
    """The row p or c from unit j on, after the gathered steps."""
    return numbers[_KEEP, i] * load(rows, (i, row, j)) + numbers[_PUSH, i] * load(rows, (i, direction, j))


@_inlined
def _flipping_points(points: int, rows: NDArray, active: NDArray, numbers: NDArray) -> int:
    """The set of the `points` in which the gathered steps flip a unit."""
    risk = (1 - load_block(numbers, (_KEEP, 0))) * load_block(numbers, (_FLIP_BY_SHRINKING, 0))
    risk = risk + load_block(numbers, (_PUSH, 0)) * load_block(numbers, (_FLIP_BY_PUSHING, 0))
    points, found = points & ~(risk < 0.99), 0
    while points:
        i, points, flips = lowest(points), points & (points - 1), 0
        for part in range(active.shape[1]):
            j = part * LANES
            flips |= (load(rows, (i, _Z, j)) + _row_after_steps(i, j, _P, _GU, rows, numbers) > 0) ^ active[i, part]
        found |= (flips != 0) << i
    return found


@_inlined
def _commit(i: int, rows: NDArray, active: NDArray, numbers: NDArray, basis: NDArray, pull: NDArray) -> None:
    """Apply the gathered steps to p and c. Switch the units that flip, and add or remove their part of each pull."""
    for part in range(active.shape[1]):
        j = part * LANES
        p, c = _row_after_steps(i, j, _P, _GU, rows, numbers), _row_after_steps(i, j, _C, _U, rows, numbers)
        store(rows, (i, _P, j), p)
        store(rows, (i, _C, j), c)
        on = load(rows, (i, _Z, j)) + p > 0
        flips, active[i, part] = on ^ active[i, part], on
        while flips:
            lane, flips = lowest(flips), flips & (flips - 1)
            for r in range(pull.shape[1]):
                change = (2 * (on >> lane & 1) - 1) * rows[i, _CONTRAST + r, j + lane]
                for at in range(0, pull.shape[2], LANES):
                    store(pull, (i, r, at), load(pull, (i, r, at)) + change * load(basis, (j + lane, at)))
    numbers[_KEEP, i], numbers[_PUSH, i] = 1, 0


@_inlined
def _weigh_rivals(i: int, rows: NDArray, active: NDArray, offset: NDArray, share: NDArray) -> float:
    """Set `share` to the softmax over the rivals; return logsumexp(their logits) − the true logit."""
    top = -math.inf
    for r in range(len(share)):
        lead = where(0, load(rows, (i, _Z, 0)))
        for part in range(active.shape[1]):
            j = part * LANES
            hidden = where(active[i, part], load(rows, (i, _Z, j)) + load(rows, (i, _P, j)))
            lead = lead + load(rows, (i, _CONTRAST + r, j)) * hidden
        share[r] = total(lead) + offset[i, r]
        top = max(top, share[r])
    mass = 0.0
    for r in range(len(share)):
        share[r] = math.exp(max(share[r] - top, -50.0))  # the cap keeps denormals away
        mass += share[r]
    for r in range(len(share)):
        share[r] /= mass
    return top + math.log(mass)


@_inlined
def _mix(i: int, j: int, share: NDArray, source: NDArray, first_row: int) -> Any:
    """The rivals' rows from column j on, each by its share."""
    mixture = share[0] * load(source, (i, first_row, j))
    for r in range(1, len(share)):
        mixture = mixture + share[r] * load(source, (i, first_row + r, j))
    return mixture


@_inlined
def _aim(
    i: int,
    rows: NDArray,
    active: NDArray,
    numbers: NDArray,
    share: NDArray,
    pull: NDArray,
    lift: NDArray,
    mixed: NDArray,
) -> None:
    """Set u and Gu, the gradient's squared length uᵀGu, and its product u·p with δ."""
    slope_square = along = zero = where(0, load(rows, (i, _Z, 0)))
    if len(lift):
        for j in range(0, len(mixed), LANES):
            store(mixed, (j,), _mix(i, j, share, pull, 0))
        for axis in range(len(lift)):
            for j in range(0, rows.shape[2], LANES):
                so_far = load(rows, (i, _GU, j)) if axis else zero
                store(rows, (i, _GU, j), so_far + mixed[axis] * load(lift, (axis, j)))
    for part in range(active.shape[1]):
        j = part * LANES
        u = where(active[i, part], _mix(i, j, share, rows, _CONTRAST))
        gu = load(rows, (i, _GU, j)) if len(lift) else _mix(i, j, share, pull, 0)
        store(rows, (i, _U, j), u)
        store(rows, (i, _GU, j), gu)
        slope_square, along = slope_square + u * gu, along + u * load(rows, (i, _P, j))
    numbers[_SLOPE_SQUARE, i], numbers[_ALONG, i] = total(slope_square), total(along)
    numbers[_FLIP_BY_PUSHING, i] = math.inf  # any step may flip a unit


@_inlined
def _aim_at_one_rival(i: int, rows: NDArray, active: NDArray, numbers: NDArray, offset: NDArray, pull: NDArray) -> None:
    """The paper's case: `_weigh_rivals` and `_aim` in one pass, which also finds how near the next flip is."""
    slope_square = along = lead = shrinking = pushing = where(0, load(rows, (i, _Z, 0)))
    for part in range(active.shape[1]):
        j = part * LANES
        u, gu, p = where(active[i, part], load(rows, (i, _CONTRAST, j))), load(pull, (i, 0, j)), load(rows, (i, _P, j))
        store(rows, (i, _U, j), u)
        store(rows, (i, _GU, j), gu)
        hidden = load(rows, (i, _Z, j)) + p
        slope_square, along, lead = slope_square + u * gu, along + u * p, lead + u * hidden
        nearness = 1 / (hidden - 1e-30)  # a unit at 0 is off
        shrinking, pushing = larger(p * nearness, shrinking), larger(0 - gu * nearness, pushing)
    numbers[_SLOPE_SQUARE, i], numbers[_ALONG, i] = total(slope_square), total(along)
    numbers[_MARGIN, i] = total(lead) + offset[i, 0]
    numbers[_FLIP_BY_SHRINKING, i], numbers[_FLIP_BY_PUSHING, i] = largest(shrinking), largest(pushing)
