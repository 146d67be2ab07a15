"""Cross-entropy descent for one hidden ReLU layer, without torch's overhead, which is most of a small step."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.engines.update_kernel import descend, logit_gradient
from codim.runtime import Scalar
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe

# (each layer's weight and bias, x, y) → the mean loss, and its gradient in each of those arrays
Gradients = Callable[[Sequence[NDArray], NDArray, NDArray], tuple[float, list[NDArray]]]


def shallow_gradients(arrays: Sequence[NDArray], x: NDArray, y: NDArray) -> tuple[float, list[NDArray]]:
    w1, b1, w2, b2 = arrays
    hidden = x @ w1.T
    loss, *later = logit_gradient(hidden, b1, w2, b2, y)
    return loss, [hidden.T @ x, *later]


class ArrayLearner:
    """Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped."""

    def __init__(self, arrays: list[NDArray], gradients: Gradients, recipe: Recipe, columns: NDArray | None) -> None:
        self.arrays, self.gradients, self.recipe, self.columns = arrays, gradients, recipe, columns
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
        """The optimiser's step."""
        self.count[0] = count = int(self.count[0]) + 1
        adam_step = count if self.recipe.optimizer == "adam" else 0
        settings = float(rate), float(self.recipe.weight_decay), adam_step, *ADAM_BETAS, ADAM_EPSILON
        for array, gradient, moments in zip(arrays, gradients, self.moments, strict=True):
            descend(array.ravel("K"), gradient.ravel("K"), moments, *settings)

    def state(self) -> dict[str, Tensor]:
        return {str(index): torch.from_numpy(array) for index, array in enumerate([*self.moments, self.count])}

    def _used(self, matrix: NDArray) -> NDArray:
        return matrix if self.columns is None else matrix.take(self.columns, axis=1)
