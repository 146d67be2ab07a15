"""The fast engine: prepares a shallow network's matrices for the row-space kernel."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.ascent import CLEVERHANS_FLOOR, Ascent, Perturbed
from codim.attacks.balls import Scalar
from codim.attacks.row_space_kernel import LANES, climb, land
from codim.models.shallow import ShallowWeights

_CHUNK_VALUES = 2**20
_LARGEST_GRAM = 8192  # units; 256 MB


def suits(weights: ShallowWeights, ascent: Ascent, points: int) -> bool:
    """Whether the kernel covers this attack on `points` point-budget pairs, and should beat autograd."""
    if ascent.norm != 2 or ascent.bounds is not None or ascent.rule == "sign":
        return False
    hidden, inputs = weights.w1.shape
    autograd = ascent.steps * (2 * inputs + 2 * len(weights.w2) + 100 + 4e6 / (points * hidden))
    return min(_costs(hidden, inputs, max(1, len(weights.w2) - 1), ascent.steps, points)) < autograd


def _costs(hidden: int, inputs: int, rivals: int, steps: int, points: int) -> tuple[float, float]:
    """Rough matrix-product multiply-adds per point and unit: through G = WWᵀ, and through W itself."""
    common = 2 * inputs + steps * 8 * rivals
    through_gram = hidden * (inputs / (2 * points) + rivals * (1 + steps / 20))
    through_weights = inputs * (rivals + (steps - 1) * (4 + rivals / 10))
    return common + through_gram if hidden <= _LARGEST_GRAM else np.inf, common + through_weights


def ascend_row_space(
    weights: ShallowWeights,
    x: Tensor,
    y: Tensor,
    budgets: Sequence[Scalar],
    ascent: Ascent,
    noise: Tensor | None,
) -> Perturbed:
    """Gives what `ascend` gives, up to rounding."""
    clean, labels, radii = np.ascontiguousarray(x.numpy()).reshape(len(x), -1), y.numpy(), np.array(budgets)
    w1, z, w2, b2 = _live_part(weights, clean, float(radii[-1]))
    (hidden, inputs), classes = w1.shape, len(w2)
    through_gram, through_weights = _costs(hidden, inputs, classes - 1, ascent.steps, len(x) * len(radii))
    basis, lift = (w1 @ w1.T, w1[:0]) if through_gram < through_weights else (w1, w1.T.copy())
    floor = CLEVERHANS_FLOOR * len(x) if ascent.rule == "cleverhans" else 0.0

    points = np.empty((len(radii), *clean.shape), clean.dtype)
    stalled = np.empty((len(radii), len(x)), bool)
    chunk = max(64, _CHUNK_VALUES // (hidden * max(len(radii), classes)))
    for rows in (slice(first, first + chunk) for first in range(0, len(x), chunk)):
        if noise is None:
            start, lifted, length = clean[:0], np.zeros_like(z[rows]), np.zeros(len(z[rows]), z.dtype)
        else:
            start, length = _projected_start(noise.numpy().reshape(clean.shape)[rows], float(radii[0]))
            lifted = start @ w1.T
        true = labels[rows, None]
        rivals = np.arange(classes - 1) + (np.arange(classes - 1) >= true)
        contrast = (w2[rivals] - w2[true]) * (z[rows] + lifted > 0)[:, None]
        pulls = (contrast.reshape(-1, hidden) @ basis).reshape(len(true), classes - 1, -1)
        c, a, stalled[:, rows] = climb(
            z[rows],
            lifted,
            length,
            labels[rows],
            w2,
            b2,
            pulls,
            basis,
            lift,
            radii,
            ascent.steps,
            float(ascent.step_size),
            floor,
        )
        for b, eps in enumerate(radii):
            land(np.matmul(c[b], w1, out=points[b, rows]), start, a[b], clean[rows], eps)
    return Perturbed(torch.from_numpy(points.reshape(len(radii), *x.shape)), torch.from_numpy(stalled))


def _live_part(weights: ShallowWeights, x: NDArray, eps: float) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """w1, z, w2 and b2 without the units that stay off in every ball, padded with silent ones."""
    w1, b1, w2, b2 = weights
    if len(w2) == 1:
        w2, b2 = np.concatenate([0 * w2, w2]), np.concatenate([0 * b2, b2])
    # Data of high codimension is mostly zero columns.
    used = np.flatnonzero(x.any(0)) if x.shape[1] > 32 and not x[0].all() else np.arange(x.shape[1])
    z = (x[:, used] @ w1[:, used].T if 4 * len(used) < x.shape[1] else x @ w1.T) + b1
    live = np.flatnonzero(~(z.max(0) + eps * np.sqrt(np.vecdot(w1, w1)) < 0))
    padded = np.zeros(max(1, -(-len(live) // LANES)) * LANES, np.intp)
    padded[: len(live)] = live
    w1, z, w2 = w1[padded], z.take(padded, axis=1), w2.take(padded, axis=1)
    w1[len(live) :] = z[:, len(live) :] = w2[:, len(live) :] = 0
    return w1, z, w2, b2


def _projected_start(noise: NDArray, eps: float) -> tuple[NDArray, NDArray]:
    length = np.sqrt(np.vecdot(noise, noise))
    scale = eps / np.maximum(length, 1)
    return noise * scale[:, None], length * scale
