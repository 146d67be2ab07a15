"""The same attacks through cleverhans itself."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from codim.attacks.ascent import Ascent, AscentResult
from codim.attacks.balls import Ball
from codim.models.logits import Logits
from codim.runtime import Scalar

Backend = Literal["codim", "cleverhans"]


def ascend_cleverhans(
    logits: Logits, x: Tensor, y: Tensor, budgets: Sequence[Scalar], ascent: Ascent, noise: Tensor | None
) -> AscentResult:
    """cleverhans's PGD, rebuilt from its steps and detached after each: its own L2 loop leaks memory.

    It takes cleverhans's step, whose gradient can underflow, and adds to the parameters' `.grad`.
    """
    # Imported here because it hashes its own source on import, which every job would pay for.
    from cleverhans.torch.attacks.fast_gradient_method import fast_gradient_method
    from cleverhans.torch.utils import clip_eta

    threat = ascent.threat
    allowed = Ball(x, math.inf, threat)
    low, high = threat.bounds if threat.bounds and threat.uniform else (None, None)
    step_norm = float("inf") if ascent.rule == "sign" else threat.norm

    def confined(offset: Tensor, eps: float) -> Tensor:
        offset = offset if threat.uniform else allowed.clip_to_box(x + offset) - x
        return allowed.clip_to_box(x + clip_eta(offset, threat.norm, eps))

    def model(points: Tensor) -> Tensor:
        return logits(points if allowed.movable is None else points.where(allowed.movable, x))

    points, stalled = [], []
    for eps in map(float, budgets):
        point = x if noise is None else confined(eps * noise, eps)
        stuck = torch.zeros_like(y, dtype=torch.bool)
        for step in range(ascent.steps if eps else 0):
            # A lone step is FGSM, whose length is the budget.
            size = min(eps, float(ascent.step_size)) if ascent.steps == 1 else float(ascent.step_size)
            moved = fast_gradient_method(model, point, size, step_norm, low, high, y).detach()
            if step + 1 == ascent.steps:
                stuck = (moved == point).flatten(1).all(1)
            point = confined(moved - x, eps)
        points.append(point)
        stalled.append(stuck)
    return AscentResult(torch.stack(points), torch.stack(stalled))
