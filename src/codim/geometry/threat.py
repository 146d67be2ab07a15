"""What an attacker may do: the norm that measures a change, the box that points stay in, and the fixed features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.geometry.norms import NormLike, as_norm
from codim.geometry.points import as_array

Bounds = Sequence[Any] | None  # (low, high): numbers, or arrays that broadcast to one point


@dataclass(frozen=True, eq=False)
class Threat:
    """`bounds` are two numbers or two arrays (d,), and `fixed` marks the features (d,) that never change."""

    norm: float
    bounds: tuple[Any, Any] | None = None
    fixed: NDArray[np.bool_] | None = None

    @classmethod
    def around(cls, x: Any, norm: NormLike, bounds: Bounds = None, fixed: Any = None) -> "Threat":
        """The threat that a caller's keywords describe, checked against the points `x` (n, ...).

        `fixed` is a mask that broadcasts to one point, or the indices of features in a flattened point.
        """
        shape = tuple(x.shape[1:])
        threat = cls(as_norm(norm), None if bounds is None else _sides(bounds, shape), _mask(fixed, shape))
        if threat.bounds is not None and len(x):
            rows = as_array(x).reshape(len(x), -1)
            # In the rows' own precision, since float32 points clipped to 0.3 lie just above it.
            low, high = (np.asarray(side, np.result_type(rows, np.float32)) for side in threat.bounds)
            if (outside := (rows < low) | (rows > high)).any():
                row, feature = divmod(int(outside.argmax()), rows.shape[1])
                raise ValueError(f"row {row} of x lies outside the bounds: feature {feature} is {rows[row, feature]:g}")
        return threat

    @property
    def uniform(self) -> bool:
        """Whether it treats all features alike."""
        return self.fixed is None and (self.bounds is None or np.ndim(self.bounds[0]) == 0)

    def box(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The least and greatest values (n, d) that `rows` (n, d) may be changed to."""
        low, high = self.bounds or (-math.inf, math.inf)
        fixed = False if self.fixed is None else self.fixed
        return np.where(fixed, rows, np.minimum(low, rows)), np.where(fixed, rows, np.maximum(high, rows))


def _sides(bounds: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, Any]:
    try:
        low, high = (as_array(side).astype(float) for side in bounds)
        sides = tuple(np.broadcast_to(s, shape).ravel() if low.ndim or high.ndim else float(s) for s in (low, high))
    except (TypeError, ValueError) as error:
        raise ValueError(f"bounds must be a pair (low, high) of numbers or of arrays {shape}") from error
    if not np.all(sides[0] <= sides[1]):
        raise ValueError("bounds must be (low, high) with low ≤ high, and no NaN")
    return sides[0], sides[1]


def _mask(fixed: Any, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    if fixed is None or not (given := as_array(fixed)).size:
        return None
    if given.dtype != bool and (len(np.unique(given)) < given.size or (given.shape == shape and given.max() <= 1)):
        raise ValueError("fixed looks like a mask of 0 and 1: give True and False, or distinct indices")
    mask = np.zeros(math.prod(shape), bool)
    try:
        mask[np.broadcast_to(given, shape).ravel() if given.dtype == bool else given] = True
    except (IndexError, ValueError) as error:
        raise ValueError(f"fixed must be a mask of the shape {shape}, or indices below {len(mask)}") from error
    return mask
