"""The form that all data takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codim.geometry.norms import NormLike
from codim.geometry.threat import Threat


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
