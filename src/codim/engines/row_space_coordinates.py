"""Compiled loops that take points into the row-space kernel's hidden-unit coordinates, and back out."""

import math

import numpy as np
from numpy.typing import NDArray

from codim.engines.row_space_vectors import LANES, load, store, where
from codim.kernels import kernel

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
