"""The fast engine: prepares a shallow network's matrices for the row-space kernel."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.ascent import Ascent, AscentResult
from codim.engines.row_space_coordinates import active_contrasts, land, live_part, move_products, project_start
from codim.engines.row_space_kernel import climb
from codim.engines.row_space_products import first_layer, product
from codim.engines.row_space_vectors import LANES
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
) -> AscentResult:
    """Give what `ascend` gives, up to rounding."""
    shape, radii = tuple(x.shape), np.array(budgets, float)
    clean = np.ascontiguousarray(x.numpy()).reshape(shape[0], -1)
    cube = None if noise is None else np.ascontiguousarray(noise.numpy()).reshape(clean.shape)
    points, stalled = attack_arrays(weights, clean, first_layer(clean, weights.w1), y.numpy(), radii, ascent, cube)
    return AscentResult(torch.from_numpy(points.reshape(len(radii), *shape)), torch.from_numpy(stalled))


def attack_arrays(
    weights: ShallowWeights,
    clean: NDArray,
    products: NDArray,
    labels: NDArray,
    radii: NDArray,
    ascent: Ascent,
    noise: NDArray | None,
    pace: float = 1.0,
    follow: bool = False,
) -> tuple[NDArray, NDArray]:
    """The points (radii, n, d) and whether each stalled, with steps `pace` times as long as those of `ascent`.

    `products` is clean·w1ᵀ. With `follow`, and one radius, it becomes points·w1ᵀ wherever a unit may be on.
    """
    w2, b2 = with_two_logits(weights.w2), with_two_logits(weights.b2)
    live, z, w2 = live_part(weights.w1, weights.b1, w2, products, radii[-1])
    w1 = np.ascontiguousarray(weights.w1 if len(live) == len(weights.w1) else weights.w1.take(live, axis=0))
    (count, hidden), (units, inputs), classes = z.shape, w1.shape, len(w2)
    through_gram, through_weights = _costs(hidden, inputs, classes - 1, ascent.steps, count * len(radii))
    if through_gram < through_weights:
        basis, lift = np.zeros((hidden, hidden), z.dtype), z[:0]
        np.matmul(w1, w1.T, out=basis[:units, :units])
    else:
        basis = np.zeros((hidden, inputs + -inputs % LANES), z.dtype)
        basis[:units, :inputs] = w1
        lift = basis[:, :inputs].T.copy()
    cube = clean[:0] if noise is None else noise
    path = radii, ascent.steps, float(ascent.step_size) * pace, ascent.floor(count)

    points = np.empty((len(radii), *clean.shape), clean.dtype)
    stalled = np.empty((len(radii), count), bool)
    chunk = max(64, _CHUNK_VALUES // (hidden * max(len(radii), classes)))
    for first in range(0, count, chunk):
        rows = slice(first, first + chunk)
        start = np.zeros(z[rows].shape, z.dtype)
        if noise is None:
            scales = lengths = np.zeros(len(start), z.dtype)
        else:
            np.matmul(cube[rows], w1.T, out=start[:, :units])
            scales, lengths = project_start(cube[rows], start, radii[0])
        contrasts = active_contrasts(z[rows], start, labels[rows], w2)
        pulls = product(contrasts, basis).reshape(len(start), classes - 1, -1)
        c, a, stalled[:, rows] = climb(z[rows], start, lengths, labels[rows], w2, b2, pulls, basis, lift, *path)
        for b in range(len(radii)):
            shrinks = land(product(c[b], w1, points[b, rows]), cube[rows], a[b] * scales, clean[rows], radii[b])
        if follow:  # from c, as the points are: the kernel's own Wδ has gathered the rounding of every flip
            climbed = product(c[0], w1) @ lift if len(lift) else product(c[0], basis)
            move_products(products[rows], live, climbed, start, a[0], shrinks)
    return points, stalled
