"""L2 attacks on a shallow network by the row-space kernel, alone or fused with the weights' update."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.engines.ascent import Ascent, AscentResult, Engine, cube_noise
from codim.engines.row_space_kernel import climb
from codim.engines.updates import ArrayLearner, logit_gradient, shallow_gradients
from codim.engines.vectors import LANES, STRIP, load, load_strip, lowest, store, where
from codim.kernels import kernel
from codim.models.structure import ShallowWeights, with_two_logits
from codim.runtime import Scalar

_SPARSE = 4  # BLAS is quicker unless fewer than one entry in this many is non-zero


def product(a: NDArray, b: NDArray, out: NDArray | None = None, *, transposed: bool = False) -> NDArray:
    """The product a·b or aᵀ·b of C-contiguous arrays, quickest where `a` is mostly zeros.

    In a·b, `a` may end in spare zeros.
    """
    out = np.empty((a.shape[1] if transposed else len(a), b.shape[1]), b.dtype) if out is None else out
    if a.shape[1] < STRIP or b.shape[1] < STRIP or not _sparse_product(a, b, out, transposed):
        np.matmul(a.T if transposed else a[:, : len(b)], b, out=out)
    return out


def first_layer(x: NDArray, w1: NDArray, used: NDArray | None = None) -> NDArray:
    """The product x·w1ᵀ, quickest where most columns of `x` are zero. Pass the others as `used`, if they are known."""
    if x.shape[1] > 32 and _SPARSE * len(used := _used_columns(x) if used is None else used) < x.shape[1]:
        x, w1 = x.take(used, axis=1), w1.take(used, axis=1)  # type: ignore[arg-type]
    return x @ w1.T


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _used_columns(x: NDArray) -> NDArray:
    mass = np.zeros(x.shape[1], x.dtype)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            mass[j] += abs(x[i, j])
    return np.flatnonzero(mass)


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _sparse_product(a: NDArray, b: NDArray, out: NDArray, transposed: bool) -> bool:
    """Fill `out`, or give up as soon as `a` proves dense."""
    (n, width), columns, found, one = out.shape, a.shape[1] if transposed else len(b), 0, np.uint64(1)
    values: NDArray = np.empty((n, len(b)), a.dtype)
    places: NDArray = np.empty((n, len(b)), np.uint32)
    counts: NDArray = np.zeros(n, np.uint32)
    for i in range(len(a)):
        for strip in range(0, columns, STRIP):
            left = min(strip, a.shape[1] - STRIP)  # the last strip overlaps the one before
            bits = np.uint64(load_strip(a, (i, left)) != 0) >> np.uint64(strip - left)
            while bits:
                j, bits = strip + lowest(bits), bits & (bits - one)
                if j < columns:
                    row, place = (j, i) if transposed else (i, j)
                    values[row, counts[row]], places[row, counts[row]] = a[i, j], place
                    counts[row] += 1
                    found += 1
        if found * _SPARSE > (i + 16) * columns:  # with some rows' grace
            return False
    for strip in range(0, width, STRIP):
        left = min(strip, width - STRIP)
        for i in range(n):
            sums = where(0, load_strip(out, (i, left)))
            for entry in range(counts[i]):
                sums = sums + values[i, entry] * load_strip(b, (places[i, entry], left))
            store(out, (i, left), sums)
    return True


_compiled = kernel(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@_compiled
def live_part(w1: NDArray, b1: NDArray, w2: NDArray, products: NDArray, eps: float) -> tuple[NDArray, NDArray, NDArray]:
    """The units that may be on in some ball, and their part of z (n, h) and of w2, padded to whole `LANES`.

    `products` is x·w1ᵀ.
    """
    real = w1.dtype.type
    highest = products[0].copy()
    for i in range(len(products)):
        for j in range(len(w1)):
            highest[j] = products[i, j] if products[i, j] > highest[j] else highest[j]
    live: NDArray = np.empty(len(w1), np.uint64)
    count = 0
    for j in range(len(w1)):
        square = real(0)
        for axis in range(w1.shape[1] if highest[j] + b1[j] < 0 else 0):
            square += w1[j, axis] * w1[j, axis]
        live[count] = j
        count += not highest[j] + b1[j] + eps * math.sqrt(square) < 0
    padded = max(1, -(-count // LANES)) * LANES
    whole = padded >= len(w1)  # dropping the others would save nothing
    if whole:
        live, count = np.arange(len(w1)).astype(np.uint64), len(w1)
    z, outputs = np.zeros((len(products), padded), w1.dtype), np.zeros((len(w2), padded), w1.dtype)
    for j in range(count):
        for c in range(len(w2)):
            outputs[c, j] = w2[c, live[j]]
    for i in range(len(products)):
        for j in range(count):
            unit = np.uint64(j) if whole else live[j]  # the compiler makes two loops of this, and vectorises one
            z[i, j] = products[i, unit] + b1[unit]
    return live[:count], z, outputs


@_compiled
def project_start(noise: NDArray, lifted: NDArray, eps: float) -> tuple[NDArray, NDArray]:
    """The factors (n,) that make `noise` a start δ₀, and ‖δ₀‖. `lifted` turns from W·noise into Wδ₀."""
    scales, lengths = np.empty(len(noise), noise.dtype), np.empty(len(noise), noise.dtype)
    for i in range(len(noise)):
        square = noise.dtype.type(0)
        for j in range(noise.shape[1]):
            square += noise[i, j] * noise[i, j]
        scales[i] = eps / max(math.sqrt(square), 1)
        scale = scales[i]
        lengths[i] = scale * math.sqrt(square)
        for j in range(lifted.shape[1]):
            lifted[i, j] *= scale
    return scales, lengths


@_compiled
def active_contrasts(z: NDArray, start: NDArray, y: NDArray, w2: NDArray) -> NDArray:
    """The contrasts active ⊙ (w2[rival] − w2[y]) at the start, as (n · rivals, h)."""
    rivals = len(w2) - 1
    contrasts = np.empty((len(z) * rivals, z.shape[1]), z.dtype)
    for i in range(len(z)):
        true = y[i]
        for r in range(rivals):
            for j in range(0, z.shape[1], LANES):
                contrast = load(w2, (r + (r >= true), j)) - load(w2, (true, j))
                store(contrasts, (i * rivals + r, j), where(load(z, (i, j)) + load(start, (i, j)) > 0, contrast))
    return contrasts


@_compiled
def land(delta: NDArray, noise: NDArray, a: NDArray, x: NDArray, eps: float) -> NDArray:
    """Turn Wᵀc (n, d) into x + Wᵀc + a·noise in place, projected again so that rounding never breaks the budget.

    Return the factors (n,) of that projection.
    """
    real, shrinks = x.dtype.type, np.empty(len(x), x.dtype)
    for i in range(len(x)):
        if len(noise):
            kept = a[i]
            for j in range(x.shape[1]):
                delta[i, j] += kept * noise[i, j]
        square = real(0)
        for j in range(x.shape[1]):
            square += delta[i, j] * delta[i, j]
        shrinks[i] = shrink = real(eps / math.sqrt(square) if square > eps * eps else 1)
        for j in range(x.shape[1]):
            delta[i, j] = x[i, j] + shrink * delta[i, j]
    return shrinks


@_compiled
def move_products(
    products: NDArray, live: NDArray, climbed: NDArray, start: NDArray, a: NDArray, shrinks: NDArray
) -> None:
    """Add Wδ = shrink·(Gc + a·Wδ₀) to the live units' `products`. `climbed` is Gc."""
    whole = len(live) == products.shape[1]
    for i in range(len(products)):
        kept, shrink = a[i], shrinks[i]
        for j in range(len(live)):
            products[i, np.uint64(j) if whole else live[j]] += shrink * (climbed[i, j] + kept * start[i, j])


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


class RowSpaceStep:
    """An attack and then an update, as one step. `used` has the inputs that are not always 0, if they are known."""

    def __init__(self, learner: ArrayLearner, ascent: Ascent, eps: float, used: NDArray | None) -> None:
        self.learner, self.ascent, self.eps, self.used = learner, ascent, eps, used
        self.weights = ShallowWeights(*learner.arrays)

    @staticmethod
    def fits(engine: Engine, learner: ArrayLearner) -> bool:
        """Whether the attack runs in the row space, and the learner updates all the weights of a shallow network."""
        in_row_space = getattr(engine, "func", None) is ascend_row_space
        return in_row_space and learner.gradients is shallow_gradients and learner.columns is None

    def draw(self, rng: np.random.Generator, x: Tensor) -> Tensor:
        """The very numbers of `cube_noise`, so that a seed means the same run in every engine."""
        if not isinstance(generator := rng.bit_generator, np.random.SFC64):
            return cube_noise(rng, x)
        state = generator.state
        noise = _uniform(state["state"]["state"], x.numel())
        generator.state = state
        return torch.from_numpy(noise.reshape(x.shape).astype(self.weights.w1.dtype, copy=False))

    def __call__(self, x: Tensor, y: Tensor, noise: Tensor, rate: float, strength: float) -> float:
        weights, clean, labels = self.weights, np.ascontiguousarray(x.numpy()), y.numpy()
        hidden, radii = first_layer(clean, weights.w1, self.used), np.array([self.eps * strength])
        follow = clean.shape[1] > len(weights.w1)  # with fewer inputs than units, a new forward pass costs less
        found, _ = attack_arrays(weights, clean, hidden, labels, radii, self.ascent, noise.numpy(), strength, follow)
        points = found[0]
        if not follow:
            np.matmul(points, weights.w1.T, out=hidden)
        loss, *later = logit_gradient(hidden, weights.b1, weights.w2, weights.b2, labels)
        self.learner.descend(weights, [product(hidden, points, transposed=True), *later], rate)
        return float(loss)


@kernel()
def _uniform(state: NDArray, count: int) -> NDArray:
    """Numbers in [−1, 1], two from each word of Doty-Humphrey's generator SFC64, whose `state` moves on."""
    a, b, c, counter = state[0], state[1], state[2], state[3]
    words: NDArray = np.empty(512, np.uint64)
    noise: NDArray = np.empty(count, np.float32)
    halves: NDArray = words.view(np.int32)
    for first in range(0, count, len(halves)):
        part = noise[first : first + len(halves)]
        for i in range((len(part) + 1) // 2):
            words[i] = word = a + b + counter
            a, b, c = b ^ (b >> np.uint64(11)), c * np.uint64(9), (c << np.uint64(24) | c >> np.uint64(40)) + word
            counter += np.uint64(1)
        for i in range(len(part)):
            part[i] = np.float32(halves[i]) * np.float32(2**-31)
    state[0], state[1], state[2], state[3] = a, b, c, counter
    return noise
