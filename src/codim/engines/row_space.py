"""The fast engine: prepares a shallow network's matrices for the row-space kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.ascent import Ascent, Perturbed
from codim.engines.row_space_coordinates import active_contrasts, land, live_part, project_start, used_columns
from codim.engines.row_space_kernel import LANES, climb
from codim.models.structure import ShallowWeights, with_two_logits
from codim.runtime import Scalar

_CHUNK_VALUES = 2**20
_LARGEST_GRAM = 8192  # units; 256 MB


def pays_off(weights: ShallowWeights, steps: int, points: int) -> bool:
    """Whether the kernel should beat plain passes through the network, on `points` point-budget pairs."""
    hidden, inputs = weights.w1.shape
    passes = steps * (2 * inputs + 2 * len(weights.w2) + 50 + 1e6 / (points * hidden))
    return min(_costs(hidden, inputs, max(1, len(weights.w2) - 1), steps, points)) < passes


def _costs(hidden: int, inputs: int, rivals: int, steps: int, points: int) -> tuple[float, float]:
    """Rough matrix-product multiply-adds per point and unit: through G = WWᵀ, and through W itself."""
    common = 2 * inputs + steps * 8 * rivals
    through_gram = hidden * (inputs / (2 * points) + rivals * (1 + steps / 20))
    through_weights = inputs * (rivals + (steps - 1) * (4 + rivals / 10))
    return common + through_gram if hidden <= _LARGEST_GRAM else np.inf, common + through_weights


def ascend_row_space(
    weights: ShallowWeights, x: Tensor, y: Tensor, budgets: Sequence[Scalar], ascent: Ascent, noise: Tensor | None
) -> Perturbed:
    """Gives what `ascend` gives, up to rounding."""
    shape, labels, radii = tuple(x.shape), y.numpy(), np.array(budgets, float)
    clean, count = np.ascontiguousarray(x.numpy()).reshape(shape[0], -1), shape[0]
    w2, b2 = with_two_logits(weights.w2), with_two_logits(weights.b2)
    w1, z, w2 = live_part(weights.w1, weights.b1, w2, _product(clean, weights.w1), radii[-1], LANES)
    (hidden, inputs), classes = w1.shape, len(w2)
    through_gram, through_weights = _costs(hidden, inputs, classes - 1, ascent.steps, count * len(radii))
    basis, lift = (w1 @ w1.T, w1[:0]) if through_gram < through_weights else (w1, w1.T.copy())
    cube = clean[:0] if noise is None else np.ascontiguousarray(noise.numpy()).reshape(clean.shape)
    path = radii, ascent.steps, float(ascent.step_size), ascent.floor(count)

    points = np.empty((len(radii), *clean.shape), clean.dtype)
    stalled = np.empty((len(radii), count), bool)
    chunk = max(64, _CHUNK_VALUES // (hidden * max(len(radii), classes)))
    for first in range(0, count, chunk):
        rows = slice(first, first + chunk)
        if noise is None:
            start = np.zeros_like(z[rows])
            scales = lengths = np.zeros(len(start), z.dtype)
        else:
            start = cube[rows] @ w1.T
            scales, lengths = project_start(cube[rows], start, radii[0])
        pulls = (active_contrasts(z[rows], start, labels[rows], w2) @ basis).reshape(len(start), classes - 1, -1)
        c, a, stalled[:, rows] = climb(z[rows], start, lengths, labels[rows], w2, b2, pulls, basis, lift, *path)
        for b in range(len(radii)):
            land(np.matmul(c[b], w1, out=points[b, rows]), cube[rows], a[b] * scales, clean[rows], radii[b])
    return Perturbed(torch.from_numpy(points.reshape(len(radii), *shape)), torch.from_numpy(stalled))


def fused_step(opponent: Any, learner: Any, batches: Any) -> Any:
    """One call for a training step's attack and update, or None where they stay apart."""
    return None


def _product(x: NDArray, w1: NDArray) -> NDArray:
    """x·w1ᵀ. Data of high codimension is mostly zero columns."""
    if x.shape[1] > 32 and 4 * len(used := used_columns(x)) < x.shape[1]:
        x, w1 = x.take(used, axis=1), w1.take(used, axis=1)
    return x @ w1.T
