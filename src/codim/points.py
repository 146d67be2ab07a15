"""Turn a caller's arrays or tensors into checked rows of coordinates."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.errors import UserError

LARGEST_COORDINATE = 1e100  # Squared distances, and their ratios, stay finite.


def as_array(values: Any) -> NDArray:
    """A NumPy view or copy of anything array-like, tensors on any device included."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16.
            values = values.float()
        return values.numpy()
    if is_table(values) and all(dtype.kind in "biuf" for dtype in values.dtypes):
        array = values.to_numpy()
        return values.to_numpy(float, na_value=np.nan) if array.dtype == object else array  # True beside numbers
    return np.asarray(values)


def is_table(values: Any) -> bool:
    """Whether a value is a DataFrame, without importing pandas."""
    return hasattr(values, "iloc") and values.ndim == 2


def places_of(names: Collection[Any], columns: Collection[Any]) -> list[int]:
    """Where the `names` are among a table's `columns`."""
    places = {name: place for place, name in enumerate(columns)}
    if twice := [name for place, name in enumerate(columns) if places[name] != place]:
        raise UserError(f"the table has more than one column named {twice[0]!r}")
    if missing := [name for name in names if name not in places]:
        raise UserError(f"the table lacks the columns {', '.join(map(repr, missing))}")
    return [places[name] for name in names]


def align_columns(table: Any, like: Any) -> Any:
    """Give `table` the columns of `like`, if both are DataFrames."""
    return table.iloc[:, places_of(like.columns, table.columns)] if is_table(table) and is_table(like) else table


def as_points(x: Any, name: str, width: int | None = None) -> NDArray:
    """Convert `x` (n, ...) to finite rows (n, d): float32 where that holds every value, else float64."""
    x = as_array(x)
    if x.ndim == 0 or x.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, a row per point, not {x.dtype} of shape {x.shape}")
    found = math.prod(x.shape[1:])
    if width is not None and x.shape == (0,):
        found = width
    if width not in (None, found):
        raise ValueError(
            f"{name} of shape {x.shape} has {found} coordinates per point, but the training set has {width}"
        )
    dtype = np.float32 if np.can_cast(x.dtype, np.float32) else np.float64
    points = x.reshape(len(x), found).astype(dtype, copy=False)
    if points.size and not -LARGEST_COORDINATE <= float(points.min()) <= float(points.max()) <= LARGEST_COORDINATE:
        row = np.argmin(np.abs(points).max(axis=1).astype(float) <= LARGEST_COORDINATE)
        raise ValueError(f"row {row} of {name} holds NaN, infinity or a value beyond ±{LARGEST_COORDINATE:g}")
    return points


def varying_columns(*parts: NDArray) -> NDArray:
    """Which columns (d,) hold more than one value in all `parts` (n, d), of which the first has a row."""
    first, varies = parts[0][0], np.zeros(parts[0].shape[1], bool)
    size = 1 + 2**18 // max(1, len(first))
    for part in parts:
        varies |= (part[-1:] != first).any(axis=0)
        for start in range(0, len(part), size):
            if varies.all():
                return varies
            varies |= (part[start : start + size] != first).any(axis=0)
    return varies


def select_columns(points: NDArray, kept: NDArray) -> NDArray:
    """The columns of `points` (n, d) that `kept` (d,) marks, in C order. It may share their memory."""
    return np.ascontiguousarray(points) if kept.all() else points.compress(kept, axis=1)


def as_labels(y: Any, name: str, count: int) -> NDArray:
    """Convert `y` to one label (count,) per point, of whatever type it has. It may be a column, or one-hot rows."""
    y = as_array(y)
    if y.shape == (count, 1):
        y = y[:, 0]
    elif y.ndim == 2 and len(y) == count and ((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.shape != (count,):
        raise ValueError(f"{name} must hold one label per point, as ({count},), a column or one-hot, not {y.shape}")
    if y.dtype.kind not in "biuU":
        import pandas as pd

        if (missing := pd.isna(y)).any():
            raise ValueError(f"row {np.argmax(missing)} of {name} is NaN")
    return y
