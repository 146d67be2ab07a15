"""The form that all data takes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Points are (n, ...) float32 and labels (n,) int64. `bounds` is the box that valid points lie in."""

    x_train: NDArray[np.float32]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.float32]
    y_test: NDArray[np.int64]
    bounds: tuple[float, float] | None = None
