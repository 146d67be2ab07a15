"""Cross-entropy descent for one hidden ReLU layer, without torch's overhead, which is most of a small step."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from codim.engines.update_kernel import descend, logit_gradient
from codim.models.structure import ShallowWeights
from codim.runtime import Scalar
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe


class ShallowLearner:
    """Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped."""

    def __init__(self, weights: ShallowWeights, recipe: Recipe, columns: NDArray | None) -> None:
        self.weights, self.recipe, self.columns, self.count = weights, recipe, columns, np.zeros(1, np.int64)
        trained = weights if columns is None else weights._replace(w1=weights.w1[:, columns])
        self.moments = [np.zeros((2, array.size), array.dtype) for array in trained]

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        w1, b1, w2, b2 = self.weights
        points = x.numpy()
        if self.columns is not None:
            w1, points = w1.take(self.columns, axis=1), points.take(self.columns, axis=1)
        hidden = points @ w1.T
        loss, *later = logit_gradient(hidden, b1, w2, b2, y.numpy())
        self.count[0] = count = int(self.count[0]) + 1
        adam_step = count if self.recipe.optimizer == "adam" else 0
        settings = float(rate), float(self.recipe.weight_decay), adam_step, *ADAM_BETAS, ADAM_EPSILON
        for array, gradient, moments in zip((w1, b1, w2, b2), (hidden.T @ points, *later), self.moments, strict=True):
            descend(array.ravel("K"), gradient.ravel("K"), moments, *settings)
        if self.columns is not None:
            self.weights.w1[:, self.columns] = w1
        return float(loss)

    def state(self) -> dict[str, Tensor]:
        return {str(index): torch.from_numpy(array) for index, array in enumerate([*self.moments, self.count])}
