"""What an attacker may do: the norm that measures a change, the box that points stay in, and the fixed features."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.errors import UserError
from codim.geometry.norms import NormLike, as_norm
from codim.points import as_array, is_table

# (low, high): numbers, or arrays that broadcast to one point. For a DataFrame, also such a pair by column name.
Bounds = Sequence[Any] | Mapping[Any, Any] | None


@dataclass(frozen=True, eq=False)
class Threat:
    """What an attacker may do. `bounds` are two numbers or two arrays (d,), and the `fixed` features (d,) stay put."""

    norm: float
    bounds: tuple[Any, Any] | None = None
    fixed: NDArray[np.bool_] | None = None

    @classmethod
    def around(cls, x: Any, norm: NormLike, bounds: Bounds = None, fixed: Any = None) -> Threat:
        """The threat that a caller's keywords describe, checked against the points `x` (n, ...).

        `fixed` is a mask that broadcasts to one point, or the indices of features in a flattened point. If `x` is a
        DataFrame, `fixed` may name its columns, and `bounds` may map their names to pairs.
        """
        if bounds is None and fixed is None:
            return cls(as_norm(norm))
        shape, names = tuple(np.shape(x)[1:]), list(x.columns) if is_table(x) else None
        sides = None if bounds is None else _sides(bounds, shape, names)
        threat = cls(as_norm(norm), sides, _mask(fixed, shape, names))
        if sides is not None and len(x):
            _check_inside(as_array(x).reshape(len(x), -1), sides)
        return threat

    @property
    def uniform(self) -> bool:
        """Whether the threat treats all features alike."""
        return self.fixed is None and (self.bounds is None or np.ndim(self.bounds[0]) == 0)

    @cached_property
    def immovable(self) -> NDArray[np.bool_] | None:
        """The features (d,) that are fixed, or whose bounds meet."""
        if self.bounds is None or not np.ndim(pinned := self.bounds[0] == self.bounds[1]) or not pinned.any():
            return self.fixed
        return pinned if self.fixed is None else pinned | self.fixed

    def box(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The least and greatest values (n, d) that `rows` (n, d) may be changed to."""
        return _box(rows, self.bounds, self.fixed)


def box_around(x: NDArray, bounds: Bounds, fixed: Any) -> tuple[NDArray, NDArray]:
    """The box of `Threat.box` around the points `x` (n, ...), for an attacker who has no norm."""
    sides = None if bounds is None else _sides(bounds, x.shape[1:], None)
    return _box(x.reshape(len(x), -1), sides, _mask(fixed, x.shape[1:], None))


def _box(rows: NDArray, bounds: tuple[Any, Any] | None, mask: NDArray | None) -> tuple[NDArray, NDArray]:
    low, high = bounds or (-math.inf, math.inf)
    fixed = False if mask is None else mask
    return np.where(fixed, rows, np.minimum(low, rows)), np.where(fixed, rows, np.maximum(high, rows))


def _check_inside(rows: NDArray, sides: tuple[Any, Any]) -> None:
    if rows.dtype == object:  # a table with text, whose columns have no bounds
        rows = np.vectorize(lambda cell: cell if isinstance(cell, Real) else np.nan, [float])(rows)
    # In the rows' own precision, since float32 points clipped to 0.3 lie just above it.
    low, high = (np.asarray(side, np.result_type(rows, np.float32)) for side in sides)
    axis = 0 if low.ndim else None
    if (np.fmin.reduce(rows, axis) < low).any() or (np.fmax.reduce(rows, axis) > high).any():
        row, feature = divmod(int(((rows < low) | (rows > high)).argmax()), rows.shape[1])
        raise ValueError(f"row {row} of x lies outside the bounds: feature {feature} is {rows[row, feature]:g}")


def _by_name(given: Any, names: list[Any] | None, otherwise: Any) -> NDArray:
    """Convert `given` to an array. A dict or a Series is matched to the columns by name."""
    if not hasattr(given, "keys") or (names is None and not isinstance(given, dict)):
        return as_array(otherwise if given is None else given)
    if unknown := [name for name in dict(given) if name not in (names or ())]:
        raise UserError(f"x has no column named {unknown[0]!r}")
    return np.array([given.get(name, otherwise) for name in names or ()])


def _spread(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """One value for each feature (d,). Images take one value for each channel too."""
    is_per_channel = len(shape) > 1 and values.shape == shape[:1]
    if is_per_channel and values.shape != shape[-1:]:
        values = values.reshape(-1, *[1] * (len(shape) - 1))
    return np.broadcast_to(values, (1, *shape)).ravel()


def _sides(
    bounds: Sequence[Any] | Mapping[Any, Any], shape: tuple[int, ...], names: list[Any] | None
) -> tuple[Any, Any]:
    try:
        if isinstance(bounds, Mapping):
            bounds = [{name: pair[side] for name, pair in bounds.items() if pair[side] is not None} for side in (0, 1)]
        ends = zip(bounds, (-math.inf, math.inf), strict=True)
        low, high = (_by_name(side, names, unbounded).astype(float) for side, unbounded in ends)
        sides = tuple(_spread(side, shape) if low.ndim or high.ndim else float(side) for side in (low, high))
    except UserError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"bounds must be a pair (low, high) of numbers or of arrays {shape}") from error
    if not np.all(sides[0] <= sides[1]):
        raise ValueError("bounds must be (low, high) with low ≤ high, and no NaN")
    return sides[0], sides[1]


def _mask(fixed: Any, shape: tuple[int, ...], names: list[Any] | None) -> NDArray[np.bool_] | None:
    if fixed is None or not (given := as_array(list(fixed) if isinstance(fixed, set) else fixed)).size:
        return None
    if given.dtype.kind in "UO":
        given = _by_name(dict.fromkeys(given.ravel().tolist(), True), names, False)
    elif given.dtype == bool:
        given = _by_name(fixed, names, False)
    if given.dtype != bool and (len(np.unique(given)) < given.size or (given.shape == shape and given.max() <= 1)):
        raise ValueError("fixed looks like a mask of 0 and 1: give True and False, or distinct indices")
    mask = np.zeros(math.prod(shape), bool)
    try:
        mask[_spread(given, shape) if given.dtype == bool else given] = True
    except (IndexError, ValueError) as error:
        raise ValueError(f"fixed must be a mask of the shape {shape}, or indices below {len(mask)}") from error
    return mask if mask.any() else None
