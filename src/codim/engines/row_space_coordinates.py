"""Compiled loops that take points into the row-space kernel's hidden-unit coordinates, and back out."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


@_compiled
def used_columns(x: NDArray) -> NDArray:
    mass = np.zeros(x.shape[1], x.dtype)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            mass[j] += abs(x[i, j])
    return np.flatnonzero(mass)


@_compiled
def live_part(
    w1: NDArray, b1: NDArray, w2: NDArray, products: NDArray, eps: float, lanes: int
) -> tuple[NDArray, NDArray, NDArray]:
    """w1, z (n, h) and w2 without the units that stay off in every ball, padded to whole `lanes`.

    `products` is x·w1ᵀ.
    """
    real = w1.dtype.type
    highest = products[0].copy()
    for i in range(len(products)):
        for j in range(len(w1)):
            highest[j] = products[i, j] if products[i, j] > highest[j] else highest[j]
    live, count = np.empty(len(w1), np.uint64), 0
    for j in range(len(w1)):
        square = real(0)
        for axis in range(w1.shape[1]):
            square += w1[j, axis] * w1[j, axis]
        live[count] = j
        count += not highest[j] + b1[j] + eps * math.sqrt(square) < 0
    padded = max(1, -(-count // lanes)) * lanes
    z, outputs = np.zeros((len(products), padded), w1.dtype), np.zeros((len(w2), padded), w1.dtype)
    rows = np.zeros((padded, w1.shape[1]), w1.dtype)
    for j in range(count):
        for axis in range(w1.shape[1]):
            rows[j, axis] = w1[live[j], axis]
        for c in range(len(w2)):
            outputs[c, j] = w2[c, live[j]]
    for i in range(len(products)):
        for j in range(count):
            z[i, j] = products[i, live[j]] + b1[live[j]]
    return rows, z, outputs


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
    """active ⊙ (w2[rival] − w2[y]) at the start, as (n · rivals, h)."""
    rivals = len(w2) - 1
    contrasts = np.empty((len(z) * rivals, z.shape[1]), z.dtype)
    for i in range(len(z)):
        true = y[i]
        for r in range(rivals):
            for j in range(z.shape[1]):
                contrast = w2[r + (r >= true), j] - w2[true, j]
                contrasts[i * rivals + r, j] = contrast if z[i, j] + start[i, j] > 0 else z.dtype.type(0)
    return contrasts


@_compiled
def land(delta: NDArray, noise: NDArray, a: NDArray, x: NDArray, eps: float) -> None:
    """Turn Wᵀc (n, d) into x + Wᵀc + a·noise in place, projected again so that rounding never breaks the budget."""
    real = x.dtype.type
    for i in range(len(x)):
        if len(noise):
            kept = a[i]
            for j in range(x.shape[1]):
                delta[i, j] += kept * noise[i, j]
        square = real(0)
        for j in range(x.shape[1]):
            square += delta[i, j] * delta[i, j]
        shrink = real(eps / math.sqrt(square) if square > eps * eps else 1)
        for j in range(x.shape[1]):
            delta[i, j] = x[i, j] + shrink * delta[i, j]
