"""The engine for plain networks on the CPU: `ascend`'s walk, without autograd."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.attacks.ascent import BAD_GRADIENT, Ascent, AscentResult, walk
from codim.attacks.balls import Ball
from codim.engines.stack import Stack
from codim.engines.step_kernel import advance, steepen, weigh_rivals
from codim.errors import NonFiniteScores
from codim.models.logits import BAD_LOGITS
from codim.runtime import Scalar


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
