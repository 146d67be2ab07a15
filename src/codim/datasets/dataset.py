"""The form that all data takes, and the columns and units that its features stand for."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test points with their labels, and the limits that an attacker must keep to.

    Attributes:
        x_train, x_test: The points (n, ...), in float32.
        y_train, y_test: Their class numbers (n,), from 0, in int64.
        bounds: The range (low, high) of valid points, as two numbers or two arrays shaped like a point; or None.
        fixed: A mask, shaped like a point, of the features that an attacker cannot change; or None.
    """

    x_train: NDArray[np.float32]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.float32]
    y_test: NDArray[np.int64]
    bounds: tuple[Any, Any] | None = None
    fixed: NDArray[np.bool_] | None = None

    def threat(self, norm: NormLike, x: NDArray | None = None) -> Threat:
        """What an attacker may do under `norm`. The points `x`, or else the test points, must lie within the bounds."""
        return Threat.around(self.x_test if x is None else x, norm, self.bounds, self.fixed)


_MOST_DIGITS = 22  # a float64 holds these powers of ten exactly
_UP = np.array([float(10 ** max(digits, 0)) for digits in range(-_MOST_DIGITS, _MOST_DIGITS + 1)])
_DOWN = _UP[::-1].copy()
_BLOCK_VALUES = 2**14  # the temporaries stay in the cache


@dataclass(frozen=True)
class Columns:
    """The columns and units that the features stand for.

    `names` are a table's columns, or None for arrays. A column of numbers is one feature, and one of `categories`
    has a feature of 0 or 1 for each of its values. A feature x stands for the value x·`scale` + `offset`.
    """

    names: list[str] | None = None
    categories: dict[str, list[Any]] = field(default_factory=dict)
    scale: list[float] | float = 1.0
    offset: list[float] | float = 0.0

    def features(self) -> dict[str, slice]:
        """The slice of the features that each column has."""
        ends = np.cumsum([0, *(len(self.categories.get(name, [name])) for name in self.names or ())]).tolist()
        return {name: slice(*ends[place : place + 2]) for place, name in enumerate(self.names or ())}

    def feature_name(self, index: int) -> str:
        """A name such as `age`, `sex=male` or, in arrays, `feature 3`."""
        return self._feature_names[index] if self.names else f"feature {index}"

    def measured(self, values: NDArray) -> NDArray[np.float32]:
        """The features (..., d) that stand for `values` (..., d) in the user's units."""
        scale, offset = self._units
        return ((values - offset) / scale).astype(np.float32)

    def in_own_units(self, x: NDArray) -> NDArray[np.float64]:
        """The values (n, ...) that `x` stands for. One that a short decimal was rounded to is that decimal again."""
        rows = x.reshape(len(x), math.prod(x.shape[1:]))
        values, size = np.empty(rows.shape), 1 + _BLOCK_VALUES // max(1, rows.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(x), size):
                values[first : first + size] = self._snap_to_decimals(rows[first : first + size].astype(float))
        return values.reshape(x.shape)

    def blurred(self, x: NDArray) -> NDArray[np.bool_]:
        """Mark the features (d,) of `x` (n, ...) whose values have too many digits for float32 to give them back."""
        values = self.in_own_units(rows := x.reshape(len(x), -1))
        is_short = np.char.mod("%.6g", values).astype(float) == values
        is_apart = (self.measured(values - 1) != rows) & (self.measured(values + 1) != rows)
        return ~np.where(values == values.round(), is_apart, is_short).all(0)

    def frame(self, x: NDArray) -> pd.DataFrame:
        """The rows `x` (n, ...) of a table, as the user would have written them."""
        import pandas as pd  # a study of arrays does without it

        values = self.in_own_units(x).reshape(len(x), math.prod(x.shape[1:]))
        names, places, known = self._layout
        if not known:
            return pd.DataFrame(values, columns=names, copy=False)
        columns = {
            name: known[name].take(values[:, place].argmax(1)) if name in known else values[:, place.start]
            for name, place in places.items()
        }
        return pd.DataFrame(columns, copy=False)

    def _snap_to_decimals(self, x: NDArray) -> NDArray:
        """Find the short decimal that each feature was rounded from. With a step just above float32's, it is unique."""
        scale, offset = self._units
        values = x * scale + offset
        digits = np.floor((24 - np.frexp(x)[1]) * math.log10(2) - np.log10(np.abs(scale))).astype(int) + _MOST_DIGITS
        up, down = _UP.take(digits, mode="clip"), _DOWN.take(digits, mode="clip")
        short = np.rint(values * up / down) * down / up + 0.0  # Adding 0 turns −0 into 0.
        return np.where(self.measured(short) == x, short, values)

    @cached_property
    def _units(self) -> tuple[NDArray, NDArray]:
        return np.asarray(self.scale, float), np.asarray(self.offset, float)

    @cached_property
    def _layout(self) -> tuple[pd.Index, dict[str, slice], dict[str, Any]]:
        import pandas as pd

        known = {name: pd.Series(values).array for name, values in self.categories.items()}
        return pd.Index(self.names), self.features(), known

    @cached_property
    def _feature_names(self) -> list[str]:
        parts = {name: [f"{name}={value}" for value in values] for name, values in self.categories.items()}
        return [each for name in self.names or () for each in parts.get(name, [name])]
