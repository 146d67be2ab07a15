"""Keep rounding from shrinking an attack's ball, and from carrying a point out of it."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from codim.attacks.balls import Ball, lengths
from codim.geometry.points import is_table
from codim.geometry.threat import Threat
from codim.models.logits import as_tensor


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
