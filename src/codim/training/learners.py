"""One update of the weights: by autograd for any model, or in closed form for a shallow network."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from codim.attacks.balls import Scalar
from codim.models.logits import Logits
from codim.models.shallow import ShallowWeights
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe
from codim.training.shallow_kernel import descend, logit_gradient

# (model, x, y, the share of its budget that a robust loss has) → the batch's mean loss
Loss = Callable[[nn.Module, Tensor, Tensor, Scalar], Tensor]


class Learner(Protocol):
    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        """Take one step, and return the batch's loss before it."""

    def state(self) -> dict[str, Tensor]:
        """The optimiser's own tensors. Writing to them restores it."""


class AutogradLearner:
    def __init__(self, model: nn.Module, recipe: Recipe, loss: Loss | None) -> None:
        self.model, self.loss, self.logits = model, loss, Logits(model, checked=False)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        device = parameters[0].device
        self.rate = torch.tensor(recipe.learning_rate, device=device)
        self.optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(parameters, self.rate, weight_decay=recipe.weight_decay, fused=True)
            return
        self.optimizer = torch.optim.Adam(
            parameters,
            self.rate,
            ADAM_BETAS,
            ADAM_EPSILON,
            recipe.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        for parameter in parameters:  # Adam would make these at its first step: too late to restore them
            self.optimizer.state[parameter] = {
                "step": torch.zeros((), device=device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        self.rate.fill_(rate)
        self.optimizer.zero_grad()
        if self.loss is None:
            loss = nn.functional.cross_entropy(self.logits(x), y)
        else:
            loss = self.loss(self.model, x, y, strength)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        states = enumerate(self.optimizer.state.values())
        return {f"{index}.{name}": value for index, state in states for name, value in state.items()}


class ShallowLearner:
    """Cross-entropy descent without torch's overhead, which is most of a small network's step.

    Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped.
    """

    def __init__(self, weights: ShallowWeights, recipe: Recipe, columns: np.ndarray | None) -> None:
        self.weights, self.recipe, self.columns = weights, recipe, columns
        trained = weights if columns is None else weights._replace(w1=weights.w1[:, columns])
        self.moments = [np.zeros((2, array.size), array.dtype) for array in trained]
        self.count = np.zeros(1, np.int64)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        w1, b1, w2, b2 = self.weights
        points = x.numpy()
        if self.columns is not None:
            w1, points = w1.take(self.columns, axis=1), points.take(self.columns, axis=1)
        hidden = points @ w1.T
        loss, b1_gradient, w2_gradient, b2_gradient = logit_gradient(hidden, b1, w2, b2, y.numpy())
        gradients = hidden.T @ points, b1_gradient, w2_gradient, b2_gradient
        self.count += 1
        adam_step = int(self.count[0]) if self.recipe.optimizer == "adam" else 0
        settings = float(rate), self.recipe.weight_decay, adam_step, *ADAM_BETAS, ADAM_EPSILON
        for array, gradient, moments in zip((w1, b1, w2, b2), gradients, self.moments, strict=True):
            descend(array.reshape(-1), gradient.reshape(-1), moments, *settings)
        if self.columns is not None:
            self.weights.w1[:, self.columns] = w1
        return float(loss)

    def state(self) -> dict[str, Tensor]:
        return {str(index): torch.from_numpy(array) for index, array in enumerate([*self.moments, self.count])}
