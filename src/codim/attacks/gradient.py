"""FGSM, BIM and PGD, by codim's own steps or by those of cleverhans."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from codim.attacks.paths import default_step, falls_short
from codim.engines.ascent import Ascent, AscentResult, Ball, ascend, cube_noise, lengths
from codim.engines.choice import fast_engine
from codim.errors import UserError
from codim.geometry.norms import NormLike
from codim.geometry.threat import Bounds, Threat
from codim.models.classifier import Network, as_network
from codim.models.outputs import Logits, as_tensor, batch_size, largest_of
from codim.points import is_table
from codim.progress import Progress
from codim.runtime import Scalar


def is_too_coarse(largest: float, step_size: float) -> bool:
    """Whether float32 would round a step by more than 1%, on a feature as large as this."""
    return largest * 2**-23 > 0.01 * step_size > 0


def in_callers_type(x: Any, start: Tensor, end: Tensor, threat: Threat) -> Any:
    """The caller's `x`, moved as the attack moved from `start` to `end`."""
    own = x if isinstance(x, Tensor) else as_tensor(x)
    if own.dtype == end.dtype:
        moved = end if own.is_cpu and end.is_cpu else end.to(own.device)
    else:
        whole_numbers_become = torch.float32 if isinstance(x, Tensor) else torch.float64
        moved = _add_offset(own.detach(), (end - start).to(own.device), threat, whole_numbers_become)
    if not is_table(x):
        return moved if isinstance(x, Tensor) else moved.numpy()
    table = x.copy()
    for place, column in enumerate(moved.numpy().T):
        if not np.array_equal(column, table.iloc[:, place]):  # an untouched column keeps its type
            table.isetitem(place, column)
    return table


def _add_offset(x: Tensor, offset: Tensor, threat: Threat, otherwise: torch.dtype) -> Tensor:
    """Add `offset` to `x`, in the precision of `x`. No feature is rounded away from where it was."""
    dtype, exact = x.dtype if x.is_floating_point() else otherwise, x.double()
    wanted = Ball(exact, np.inf, threat).clip_to_box(exact + offset)
    if dtype == torch.float64:
        return wanted
    moved = wanted.to(dtype)
    moved = torch.where((moved - exact).abs() > (wanted - exact).abs(), moved.nextafter(x.to(dtype)), moved)
    if lengths(moved - exact).sum() < 0.9 * lengths(wanted - exact).sum():
        warnings.warn(
            f"x is too coarse in {dtype} to hold the attack's changes, so robustness is overstated. "
            "Give it in a higher precision.",
            stacklevel=5,
        )
    return moved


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


_BATCHES_A_REPORT = 4


def fgsm[Points](
    model: nn.Module,
    x: Points,
    y: Tensor | ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    bounds: Bounds = None,
    fixed: Any = None,
) -> Points:
    """The fast gradient sign method: move each point by `eps`, in one step, in the direction that most raises its loss.

    Under L∞ the step follows the gradient's sign, and under L2 the gradient itself. The arguments and the result are
    those of `bim`, less `steps` and `step_size`.
    """
    return _attack(model, x, y, eps, norm, 1, eps, bounds, fixed, None)


def bim[Points](
    model: nn.Module,
    x: Points,
    y: Tensor | ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    steps: int = 30,
    step_size: float | None = None,
    bounds: Bounds = None,
    fixed: Any = None,
) -> Points:
    """The basic iterative method: climb the loss in small steps, and stay within `eps` of each starting point.

    Args:
        model: A torch module that scores the classes of a batch of points.
        x, y: The points (n, ...), as an array, a tensor or a DataFrame, and their class numbers (n,).
        eps, norm: The length of the largest change allowed, and the norm that measures it: 2 or "inf".
        steps, step_size: The number of steps and the length of each. The default length is 2.5·eps/steps, or `eps` if
            that is less.
        bounds, fixed: The range (low, high) that features stay in, and the features that never change.

    Returns:
        The points after the last step, with the type and shape of `x`. The model may still classify some correctly.
    """
    return _attack(model, x, y, eps, norm, steps, step_size, bounds, fixed, None)


def pgd[Points](
    model: nn.Module,
    x: Points,
    y: Tensor | ArrayLike,
    eps: float,
    norm: NormLike = "inf",
    *,
    steps: int = 30,
    step_size: float | None = None,
    bounds: Bounds = None,
    fixed: Any = None,
    seed: int = 0,
) -> Points:
    """Projected gradient descent: `bim` from a random start, with the same arguments and result.

    The start is a uniform point of the cube that reaches `eps` to each side of the point, projected into the ball of
    radius `eps`. The same `seed` gives the same start.
    """
    return _attack(model, x, y, eps, norm, steps, step_size, bounds, fixed, seed)


def perturb(
    model: nn.Module | Network,
    x: Tensor | ArrayLike,
    y: Tensor | ArrayLike,
    budgets: Sequence[float],
    norm: NormLike,
    *,
    steps: int,
    step_size: float | None = None,
    bounds: Bounds = None,
    fixed: Any = None,
    seed: int | None = None,
    backend: Backend = "codim",
) -> AscentResult:
    """Attack at each of the rising `budgets`, from a random start if there is a `seed`.

    Without a random start and with a fixed `step_size`, the budgets share their first steps.
    """
    budgets = [float(eps) for eps in budgets]
    _check_settings(budgets, steps, step_size)
    network = as_network(model, x)
    points, labels = network.checked(x, y)
    threat = Threat.around(x, norm, bounds, fixed)
    return _perturb_points(network, points, labels, budgets, threat, steps, step_size, seed, backend)


def _attack(
    model: nn.Module,
    x: Any,
    y: Any,
    eps: float,
    norm: NormLike,
    steps: int,
    step_size: float | None,
    bounds: Bounds,
    fixed: Any,
    seed: int | None,
) -> Any:
    _check_settings([eps := float(eps)], steps, step_size)
    network = as_network(model, x)
    points = network.points(x)
    if is_too_coarse(largest_of(points), default_step(eps, steps) if step_size is None else step_size):
        points = as_tensor(x).to(points.device, torch.float64)
    labels, threat = network.labels_of(points, y), Threat.around(x, norm, bounds, fixed)
    rng, size = None if seed is None else np.random.default_rng(seed), _BATCHES_A_REPORT * batch_size(points)
    progress, parts = Progress("points attacked", len(points)), []
    for part, own in zip(points.split(size), labels.split(size), strict=True):
        parts.append(_perturb_points(network, part, own, [eps], threat, steps, step_size, rng, "codim"))
        progress.advance(len(part))
    found = _concatenate(parts, 1)
    moved = found.points[0]
    if eps and np.count_nonzero(found.stalled.numpy(force=True)):
        _say_stalled(network, moved[found.stalled[0]], labels[found.stalled[0]], len(points))
    return in_callers_type(x, points, moved, threat)


def _say_stalled(network: Network, points: Tensor, y: Tensor, total: int) -> None:
    """Report the points with no gradient that are still classified correctly, which would pass for robust."""
    scores = network.scores(points)
    if not (right := scores.argmax(1) == y.cpu()).any():
        return
    if network.hides_gradient(points, scores[right]):
        raise UserError(
            "the model returns probabilities that underflow, which hides its gradient: "
            "remove its final softmax or sigmoid, so that it returns logits, or use codim.worst_case"
        )
    warnings.warn(
        f"the attack could not move {int(right.sum())} of {total} points, where the model gives no gradient, so "
        "robustness is overstated. codim.worst_case also attacks without gradients.",
        stacklevel=4,
    )


def _perturb_points(
    network: Network,
    x: Tensor,
    y: Tensor,
    budgets: list[float],
    threat: Threat,
    steps: int,
    step_size: float | None,
    seed: int | np.random.Generator | None,
    backend: Backend,
) -> AscentResult:
    if not len(x):
        return AscentResult(x.new_empty(len(budgets), *x.shape), y.new_empty(len(budgets), 0).bool())
    noise = None if seed is None else cube_noise(np.random.default_rng(seed), x)
    together = seed is None and step_size is not None
    found = []
    for group in [budgets] if together else [[eps] for eps in budgets]:
        size = default_step(group[0], steps) if step_size is None else float(step_size)
        found.append(_run(network, x, y, group, Ascent(threat, steps, size), noise, backend))
    return _concatenate(found, 0)


def _run(
    network: Network, x: Tensor, y: Tensor, budgets: list[float], ascent: Ascent, noise: Tensor | None, backend: Backend
) -> AscentResult:
    if backend not in ("codim", "cleverhans"):
        raise ValueError(f'backend must be "codim" or "cleverhans", not {backend!r}')
    if backend == "codim" and (engine := fast_engine(network, x, ascent, len(budgets), y)):
        return engine(x, y, budgets, ascent, noise)
    with network.evaluating():
        x, y = as_tensor(x), as_tensor(y)  # out of the caller's inference mode
        if backend == "cleverhans":
            # One batch, since its step depends on the batch's size; a copy, since it writes to `.grad`.
            return ascend_cleverhans(
                Network(copy.deepcopy(network.model)).differentiable(), x, y, budgets, ascent, noise
            )
        logits, size = network.differentiable(), batch_size(x)
        batches = [slice(first, first + size) for first in range(0, len(x), size)]
        return _concatenate(
            [ascend(logits, x[b], y[b], budgets, ascent, None if noise is None else noise[b]) for b in batches], 1
        )


def _concatenate(parts: list[AscentResult], axis: int) -> AscentResult:
    if len(parts) == 1:
        return parts[0]
    return AscentResult(*(torch.cat(field, axis) for field in zip(*parts, strict=True)))


def _check_settings(budgets: list[float], steps: int, step_size: float | None) -> None:
    if not budgets or not all(0 <= eps < math.inf for eps in budgets) or budgets != sorted(budgets):
        raise ValueError(f"eps must be finite and at least 0, and budgets must rise; got {budgets}")
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    if step_size is None:
        return
    if not 0 <= step_size < math.inf:
        raise ValueError(f"step_size must be finite and at least 0, not {step_size}")
    if falls_short(budgets[-1], steps, step_size):
        message = f"{steps} steps of {step_size} cannot reach eps = {budgets[-1]}, so robustness is overstated"
        warnings.warn(message, stacklevel=4)
