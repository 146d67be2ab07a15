"""Cross-entropy descent for one hidden ReLU layer, without torch's overhead, which is most of a small step."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.engines.update_kernel import descend, logit_gradient
from codim.runtime import Scalar

# (each layer's weight and bias, x, y) → the mean loss, and its gradient in each of those arrays
Gradients = Callable[[Sequence[NDArray], NDArray, NDArray], tuple[float, list[NDArray]]]


def shallow_gradients(arrays: Sequence[NDArray], x: NDArray, y: NDArray) -> tuple[float, list[NDArray]]:
    w1, b1, w2, b2 = arrays
    hidden = x @ w1.T
    loss, *later = logit_gradient(hidden, b1, w2, b2, y)
    return loss, [hidden.T @ x, *later]


class ArrayLearner:
    """Descent on a network's arrays: by Adam with the settings `adam` (β₁, β₂, ε), or by SGD if that is None.

    Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped.
    """

    def __init__(
        self,
        arrays: list[NDArray],
        gradients: Gradients,
        columns: NDArray | None,
        weight_decay: float,
        adam: tuple[float, float, float] | None,
    ) -> None:
        self.arrays, self.gradients, self.columns = arrays, gradients, columns
        self.weight_decay, self.adam = float(weight_decay), adam
        self.moments = [np.zeros((2, array.size), array.dtype) for array in (self._used(arrays[0]), *arrays[1:])]
        self.count = np.zeros(1, np.int64)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        arrays = self._used(self.arrays[0]), *self.arrays[1:]
        loss, gradients = self.gradients(arrays, self._used(x.numpy()), y.numpy())
        self.descend(arrays, gradients, float(rate))
        if self.columns is not None:
            self.arrays[0][:, self.columns] = arrays[0]
        return float(loss)

    def descend(self, arrays: Sequence[NDArray], gradients: list[NDArray], rate: float) -> None:
        """Take the optimiser's step."""
        self.count[0] = count = int(self.count[0]) + 1
        adam = (count, *self.adam) if self.adam else (0, 0.0, 0.0, 0.0)
        for array, gradient, moments in zip(arrays, gradients, self.moments, strict=True):
            descend(array.ravel("K"), gradient.ravel("K"), moments, float(rate), self.weight_decay, *adam)

    def state(self) -> dict[str, Tensor]:
        return {str(index): torch.from_numpy(array) for index, array in enumerate([*self.moments, self.count])}

    def _used(self, matrix: NDArray) -> NDArray:
        return matrix if self.columns is None else matrix.take(self.columns, axis=1)
