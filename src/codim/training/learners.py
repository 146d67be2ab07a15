"""One update of the weights: by autograd for any model, or in closed form for a plain network."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.attacks.balls import Scalar
from codim.geometry.blocks import thread_count
from codim.models.logits import Logits
from codim.models.sequence import plain_layers
from codim.models.shallow import ShallowWeights, shallow_weights
from codim.models.stack import stack_of
from codim.training.batches import Batches, Shuffled
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe
from codim.training.update_kernel import cross_entropy, descend, logit_gradient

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


class _Descent:
    """The optimiser for weights that are arrays, without torch's overhead, which is most of a small network's step."""

    def __init__(self, arrays: Iterable[NDArray], recipe: Recipe) -> None:
        self.recipe, self.count = recipe, np.zeros(1, np.int64)
        self.moments = [np.zeros((2, array.size), array.dtype) for array in arrays]

    def step(self, arrays: Iterable[NDArray], gradients: Iterable[NDArray], rate: Scalar) -> None:
        """Each array is dense, and its gradient is laid out like it."""
        self.count[0] = count = int(self.count[0]) + 1
        adam_step = count if self.recipe.optimizer == "adam" else 0
        settings = float(rate), float(self.recipe.weight_decay), adam_step, *ADAM_BETAS, ADAM_EPSILON
        for array, gradient, moments in zip(arrays, gradients, self.moments, strict=True):
            descend(array.ravel("K"), gradient.ravel("K"), moments, *settings)


class StackLearner:
    """Cross-entropy descent for a network that has a `Stack`."""

    def __init__(self, model: nn.Module, recipe: Recipe, example: Tensor) -> None:
        self.model, self.stack = model, stack_of(model, example)
        self.arrays = [parameter.detach().numpy() for parameter in model.parameters()]
        self.descent = _Descent(self.arrays, recipe)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        stack = stack_of(self.model, x) if x.ndim == 4 else self.stack  # convolutions copy their weights
        assert stack is not None
        with np.errstate(all="ignore"):  # the loss reports divergence
            logits, memos = stack.forward(x.numpy())
            loss = cross_entropy(logits, y.numpy())
            self.descent.step(self.arrays, stack.weight_gradients(logits, memos), rate)
        return float(loss)

    def state(self) -> dict[str, Tensor]:
        """Named and shaped as `AutogradLearner`'s, so that either goes on from the other's checkpoint."""
        state = {}
        for index, parameter in enumerate(self.model.parameters() if self.descent.recipe.optimizer == "adam" else ()):
            state[f"{index}.step"] = torch.from_numpy(self.descent.count)[0]
            for name, moment in zip(("exp_avg", "exp_avg_sq"), self.descent.moments[index], strict=True):
                state[f"{index}.{name}"] = torch.from_numpy(moment).as_strided(parameter.shape, parameter.stride())
        return state


class ShallowLearner:
    """The same for one hidden layer, in fewer passes.

    Only the inputs in `columns` may be non-zero. The others' weights get no gradient, and are skipped.
    """

    def __init__(self, weights: ShallowWeights, recipe: Recipe, columns: NDArray | None) -> None:
        self.weights, self.columns = weights, columns
        self.descent = _Descent(weights if columns is None else weights._replace(w1=weights.w1[:, columns]), recipe)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        w1, b1, w2, b2 = self.weights
        points = x.numpy()
        if self.columns is not None:
            w1, points = w1.take(self.columns, axis=1), points.take(self.columns, axis=1)
        hidden = points @ w1.T
        loss, *later_gradients = logit_gradient(hidden, b1, w2, b2, y.numpy())
        self.descent.step((w1, b1, w2, b2), (hidden.T @ points, *later_gradients), rate)
        if self.columns is not None:
            self.weights.w1[:, self.columns] = w1
        return float(loss)

    def state(self) -> dict[str, Tensor]:
        arrays = [*self.descent.moments, self.descent.count]
        return {str(index): torch.from_numpy(array) for index, array in enumerate(arrays)}


def learner_for(
    model: nn.Module, batches: Batches, example: Tensor, recipe: Recipe, loss: Loss | None, attacked: bool
) -> Learner:
    """The quickest that fits this model, on batches like `example`."""
    if loss is not None or not stack_of(model, example) or not _trains_plainly(model):
        return AutogradLearner(model, recipe, loss)
    if example.ndim == 4 and thread_count() > 1:  # torch shares out a convolution's update, and a stack does not
        return AutogradLearner(model, recipe, loss)
    weights = shallow_weights(model)
    if weights is None or len(model._modules) != 3:
        return StackLearner(model, recipe, example)
    columns = None
    if isinstance(batches, Shuffled) and not attacked and not recipe.weight_decay:
        used = np.flatnonzero(batches.x.numpy().any(0))
        columns = used if 2 * len(used) < batches.x.shape[1] else None
    return ShallowLearner(weights, recipe, columns)


def _trains_plainly(model: nn.Module) -> bool:
    """Dropout, one logit, and parameters that are missing, shared, frozen or hooked all need autograd."""
    layers, parameters = plain_layers(model) or [], list(model.parameters())
    owned = [getattr(layer, name) for layer in layers if hasattr(layer, "weight") for name in ("weight", "bias")]
    if len(layers) != len(model._modules) or list(map(id, owned)) != list(map(id, parameters)):
        return False
    return len(parameters[-1]) > 1 and all(
        each.requires_grad
        and not (each._backward_hooks or each._post_accumulate_grad_hooks)
        and (each.is_contiguous() or each.is_contiguous(memory_format=torch.channels_last))
        for each in parameters
    )
