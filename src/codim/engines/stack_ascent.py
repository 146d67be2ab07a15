"""The engine for plain networks on the CPU: `ascend`'s walk, without autograd."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from codim.engines.ascent import BAD_GRADIENT, Ascent, AscentResult, Ball, walk
from codim.engines.stack import Stack
from codim.errors import NonFiniteScores
from codim.kernels import kernel
from codim.models.outputs import BAD_LOGITS
from codim.runtime import Scalar

_REORDER = {"reassoc", "contract", "nsz"}


@kernel(error_model="numpy")
def weigh_rivals(logits: NDArray, y: NDArray) -> NDArray:
    """Return the margins logsumexp(other logits) − true logit (n,), and overwrite `logits` with their gradients.

    A row whose logits are not all finite has the margin NaN.
    """
    real = logits.dtype.type
    margins = np.empty(len(y))
    for i in range(len(y)):
        true, top, fault = logits[i, y[i]], real(-math.inf), real(0)
        for c in range(logits.shape[1]):
            fault += real(0) * logits[i, c]
            top = top if c == y[i] else max(top, logits[i, c])
        total = real(0)
        for c in range(logits.shape[1]):
            gap = logits[i, c] - top
            logits[i, c] = real(0) if c == y[i] else real(1) if gap == 0 else math.exp(gap)
            total += logits[i, c]
        for c in range(logits.shape[1]):
            logits[i, c] /= total
        logits[i, y[i]] = -1
        margins[i] = top + math.log(total) - true + fault
    return margins


@kernel(fastmath=_REORDER, error_model="numpy")
def steepen(gradient: NDArray, margins: NDArray, by_sign: bool, floor: float) -> NDArray:
    """Turn each row into its steepest unit step, and return the sum of its magnitudes (n,).

    Where the cross-entropy's gradient is shorter than `floor`, an L2 step shrinks in proportion.
    """
    real = gradient.dtype.type
    masses = np.empty(len(gradient), gradient.dtype)
    for i in range(len(gradient)):
        mass = real(0)
        if by_sign:
            for j in range(gradient.shape[1]):
                slope = gradient[i, j]
                mass += abs(slope)
                gradient[i, j] = real(1) if slope > 0 else real(-1) if slope < 0 else real(0)
        else:
            for j in range(gradient.shape[1]):
                mass += abs(gradient[i, j])
            # Scaling first keeps the squares from underflowing or overflowing.
            scale, square = real(1) / max(mass, np.finfo(gradient.dtype).tiny), real(0)
            for j in range(gradient.shape[1]):
                gradient[i, j] *= scale
                square += gradient[i, j] * gradient[i, j]
            length = math.sqrt(square)
            share = min(1.0, length / scale / ((1 + math.exp(-margins[i])) * floor)) if floor > 0 else 1.0
            factor = real(share / length if length > 0 else 0)
            for j in range(gradient.shape[1]):
                gradient[i, j] *= factor
        masses[i] = mass
    return masses


@kernel(fastmath=_REORDER, error_model="numpy")
def advance(
    points: NDArray, direction: NDArray, size: float, centre: NDArray, eps: float, l2: bool, low: float, high: float
) -> NDArray:
    """Return points + size·direction, projected as `Ball` does."""
    real = points.dtype.type
    moved, step, radius, least, most = np.empty_like(points), real(size), real(eps), real(low), real(high)
    for i in range(len(points)):
        if l2:
            square = real(0)
            for j in range(points.shape[1]):
                moved[i, j] = offset = _clip(points[i, j] + step * direction[i, j], least, most) - centre[i, j]
                square += offset * offset
            shrink = real(eps / math.sqrt(square) if square > eps * eps else 1)
            for j in range(points.shape[1]):
                moved[i, j] = _clip(centre[i, j] + shrink * moved[i, j], least, most)
        else:
            for j in range(points.shape[1]):
                inside = _clip(points[i, j] + step * direction[i, j], centre[i, j] - radius, centre[i, j] + radius)
                moved[i, j] = _clip(inside, least, most)
    return moved


@njit(nogil=True)
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


class _Heading(NamedTuple):
    direction: NDArray
    stalled: NDArray


class _Ball(NamedTuple):
    centre: NDArray
    eps: float
    l2: bool
    low: float
    high: float

    def step(self, points: NDArray, heading: _Heading, size: Scalar) -> NDArray:
        return advance(points, heading.direction, float(size), *self)


def ascend_stack(
    stack: Stack,
    x: Tensor,
    y: Tensor,
    budgets: Sequence[Scalar],
    ascent: Ascent,
    noise: Tensor | None,
    *,
    checked: bool = True,
) -> AscentResult:
    """Give what `ascend` gives, up to rounding. The labels must be among the stack's classes."""
    (count, *shape), clean, labels = x.shape, _rows(x.numpy()), y.numpy()
    start = clean if noise is None else _rows(Ball(x, budgets[0], ascent.threat).start(noise).numpy())
    low, high = map(float, ascent.threat.bounds or (-math.inf, math.inf))
    by_sign, floor = ascent.threat.norm != 2 or ascent.rule == "sign", ascent.floor(count)
    points, stalled = np.empty((len(budgets), *clean.shape), clean.dtype), np.empty((len(budgets), count), bool)

    def work(rows: slice) -> None:
        def heading(at: NDArray) -> _Heading:
            logits, memos = stack.forward(at.reshape(-1, *shape))
            margins = weigh_rivals(logits, labels[rows])
            direction = _rows(stack.backward(logits, memos))
            masses = steepen(direction, margins, by_sign, floor)
            if checked and not math.isfinite(margins.sum() + masses.max()):
                raise ValueError(BAD_GRADIENT) if np.isfinite(margins).all() else NonFiniteScores(BAD_LOGITS)
            return _Heading(direction, masses == 0)

        balls = [_Ball(clean[rows], float(eps), ascent.threat.norm == 2, low, high) for eps in budgets]
        with np.errstate(all="ignore"):
            for number, (ended, last) in enumerate(walk(start[rows], heading, balls, ascent)):
                points[number, rows], stalled[number, rows] = ended, last.stalled

    stack.in_blocks(work, count, 2 * ascent.steps * len(budgets))
    return AscentResult(torch.from_numpy(points.reshape(len(budgets), count, *shape)), torch.from_numpy(stalled))


def _rows(points: NDArray) -> NDArray:
    return np.ascontiguousarray(points).reshape(len(points), -1)
