"""L2 ascent on a one-hidden-layer ReLU net, in hidden-unit coordinates (docs/library.md).

A perturbation is δ = a·δ₀ + Wᵀc. The kernel keeps c, a, p = Wδ and ‖δ‖², and never forms δ. The
gradient is Wᵀu, where u mixes the rivals' output weights over the active units.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Reordered sums let the loops vectorise. NaN keeps its meaning, so that divergence shows.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_compiled = njit(cache=True, nogil=True, fastmath=_REORDER, error_model="numpy")
_inlined = njit(forceinline=True, fastmath=_REORDER, error_model="numpy")
LANES = 8  # flags in a 64-bit word; the hidden units are padded to a multiple of this
_P, _C, _ACTIVE = range(3)  # rows of a state
_U, _GU, _Z = range(3)  # rows of the scratch space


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
    `basis` is G = WWᵀ (h, h) with an empty `lift`, or else W (h, d) with `lift` = Wᵀ.
    pulls (n, rivals, basis columns) holds (active ⊙ (w2[rival] − w2[y]))·basis at the start.
    Where the cross-entropy's gradient is shorter than `floor`, the step shrinks in proportion.
    """
    real = z.dtype.type
    n, h = z.shape
    rivals, width = pulls.shape[1:]
    c_out = np.empty((len(budgets), n, h), z.dtype)
    a_out = np.empty((len(budgets), n), z.dtype)
    stalled = np.zeros((len(budgets), n), np.bool_)
    state, fork = np.empty((3, h), z.dtype), np.empty((3, h), z.dtype)
    pull, fork_pull = np.empty((rivals, width), z.dtype), np.empty((rivals, width), z.dtype)
    scratch, mixed = np.empty((3, h), z.dtype), np.empty(width, z.dtype)
    contrast, offset, share = np.empty((rivals, h), z.dtype), np.empty(rivals), np.ones(rivals)
    flipped = np.zeros(h, np.uint8)
    flipped_lanes = flipped.view(np.uint64)

    for i in range(n):
        for r in range(rivals):
            rival = r + (r >= y[i])
            offset[r] = b2[rival] - b2[y[i]]
            for j in range(h):
                contrast[r, j] = w2[rival, j] - w2[y[i], j]
            for j in range(width):
                fork_pull[r, j] = pulls[i, r, j]
        for j in range(h):
            scratch[_Z, j] = z[i, j]
            fork[_P, j] = start[i, j]
            fork[_C, j] = 0
            fork[_ACTIVE, j] = z[i, j] + start[i, j] > 0
        fork_step, fork_square = 0, float(start_length[i]) ** 2

        for b in range(len(budgets)):
            # Budgets share their path up to the first projection: the fork.
            _copy(fork, state)
            _copy(fork_pull, pull)
            eps, square, a = budgets[b], fork_square, 1.0
            sharing, stale = b + 1 < len(budgets), True
            slope_square = inverse_slope = along = margin = 0.0
            keep, push = 1.0, 0.0  # until a unit flips, steps gather here: c is keep·c + push·u
            for step in range(fork_step, steps):
                if stale:
                    if rivals > 1 or floor > 0:
                        margin = _weigh_rivals(state, scratch, contrast, offset, share)
                    slope_square, along = _aim(state, scratch, contrast, share, pull, lift, mixed)
                    if not slope_square > 0:
                        stalled[b, i] = True
                        break
                    inverse_slope = 1 / math.sqrt(slope_square)
                length = step_size
                if floor > 0:
                    length *= min(1.0, 1 / ((1 + math.exp(-margin)) * inverse_slope * floor))
                    if length < 1e-9 * eps:  # below rounding, and it would stay so
                        break
                k = length * inverse_slope
                reached = square + 2 * k * along + length * length
                shrink = 1.0
                if reached > eps * eps:
                    if sharing:
                        _copy(state, fork)
                        _commit(fork, scratch, real(keep), real(push), flipped)
                        _copy(pull, fork_pull)
                        fork_step, fork_square, sharing = step, square, False
                    shrink, reached = eps / math.sqrt(reached), eps * eps
                moved = shrink * (along + k * slope_square)
                margin, along, square, a = margin + moved - along, moved, reached, a * shrink

                keep, push = shrink * keep, shrink * (push + k)
                if eps == 0:
                    break
                stale = rivals > 1 or _any_flips(state, scratch, real(keep), real(push))
                if stale:
                    _commit(state, scratch, real(keep), real(push), flipped)
                    _flip(state, flipped, flipped_lanes, contrast, basis, pull)
                    keep, push = 1.0, 0.0
            for j in range(h):
                c_out[b, i, j] = real(keep) * state[_C, j] + real(push) * scratch[_U, j]
            a_out[b, i] = a
    return c_out, a_out, stalled


@_inlined
def _copy(source: NDArray, target: NDArray) -> None:
    for row in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[row, j] = source[row, j]


@_inlined
def _any_flips(state: NDArray, scratch: NDArray, keep: float, push: float) -> bool:
    flips = False
    for j in range(state.shape[1]):
        on = scratch[_Z, j] + (keep * state[_P, j] + push * scratch[_GU, j]) > 0
        flips |= on != (state[_ACTIVE, j] > 0)
    return flips


@_inlined
def _commit(state: NDArray, scratch: NDArray, keep: float, push: float, flipped: NDArray) -> None:
    """Apply the gathered steps to p and c, and mark the units that they flip."""
    for j in range(state.shape[1]):
        p = keep * state[_P, j] + push * scratch[_GU, j]
        state[_P, j] = p
        state[_C, j] = keep * state[_C, j] + push * scratch[_U, j]
        flipped[j] = (scratch[_Z, j] + p > 0) != (state[_ACTIVE, j] > 0)


@_inlined
def _weigh_rivals(state: NDArray, scratch: NDArray, contrast: NDArray, offset: NDArray, share: NDArray) -> float:
    """Set `share` to the softmax over the rivals; return logsumexp(their logits) − the true logit."""
    top = -math.inf
    for r in range(len(share)):
        lead = state.dtype.type(0)
        for j in range(state.shape[1]):
            lead += contrast[r, j] * state[_ACTIVE, j] * (scratch[_Z, j] + state[_P, j])
        share[r] = lead + offset[r]
        top = max(top, share[r])
    if len(share) == 1:
        share[0] = 1.0
        return top
    total = 0.0
    for r in range(len(share)):
        share[r] = math.exp(max(share[r] - top, -50.0))  # the cap keeps denormals away
        total += share[r]
    for r in range(len(share)):
        share[r] /= total
    return top + math.log(total)


@_inlined
def _aim(
    state: NDArray, scratch: NDArray, contrast: NDArray, share: NDArray, pull: NDArray, lift: NDArray, mixed: NDArray
) -> tuple[float, float]:
    """Set u and Gu; return the gradient's squared length uᵀGu, and its product u·p with δ."""
    real, h = state.dtype.type, state.shape[1]
    slope_square = along = real(0)
    if len(share) == 1 and not len(lift):  # the paper's case, in one pass
        for j in range(h):
            scratch[_U, j] = u = contrast[0, j] * state[_ACTIVE, j]
            scratch[_GU, j] = pull[0, j]
            slope_square += u * pull[0, j]
            along += u * state[_P, j]
        return float(slope_square), float(along)
    weight = real(share[0])
    for j in range(h):
        scratch[_U, j] = weight * contrast[0, j] * state[_ACTIVE, j]
    for j in range(len(mixed)):
        mixed[j] = weight * pull[0, j]
    for r in range(1, len(share)):
        weight = real(share[r])
        for j in range(h):
            scratch[_U, j] += weight * contrast[r, j] * state[_ACTIVE, j]
        for j in range(len(mixed)):
            mixed[j] += weight * pull[r, j]
    if len(lift):
        for j in range(h):
            scratch[_GU, j] = 0
        for axis in range(len(lift)):
            weight = mixed[axis]
            for j in range(h):
                scratch[_GU, j] += weight * lift[axis, j]
    else:
        for j in range(h):
            scratch[_GU, j] = mixed[j]
    for j in range(h):
        slope_square += scratch[_U, j] * scratch[_GU, j]
        along += scratch[_U, j] * state[_P, j]
    return float(slope_square), float(along)


@_inlined
def _flip(
    state: NDArray, flipped: NDArray, flipped_lanes: NDArray, contrast: NDArray, basis: NDArray, pull: NDArray
) -> None:
    """Switch the flipped units, and add or remove their part of each rival's pull."""
    real = state.dtype.type
    for lane in range(len(flipped_lanes)):
        bits = flipped_lanes[lane]
        while bits:
            # Each flag is a byte, so the lowest set bit times this constant has its index in the top byte.
            lowest = bits & (~bits + np.uint64(1))
            bits ^= lowest
            unit = lane * LANES + np.int64((lowest * np.uint64(0x0001020304050607)) >> np.uint64(56))
            sign = real(1) - real(2) * state[_ACTIVE, unit]
            state[_ACTIVE, unit] += sign
            for r in range(len(pull)):
                change = sign * contrast[r, unit]
                for j in range(pull.shape[1]):
                    pull[r, j] += change * basis[unit, j]
