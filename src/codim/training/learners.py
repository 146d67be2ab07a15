"""One update of the weights: by autograd for any model, or in closed form for dense layers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Protocol

import torch
from torch import Tensor, nn

from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.logits import Logits
from codim.models.state import evaluation_mode
from codim.models.structure import Structure, has_other_hooks
from codim.runtime import Scalar
from codim.training.batches import Batches, used_columns
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe

# (model, x, y, the share of its budget that a robust loss has) → the batch's mean loss
Loss = Callable[[nn.Module, Tensor, Tensor, Scalar], Tensor]


class Learner(Protocol):
    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        """Take one step, and return the batch's loss before it."""

    def state(self) -> dict[str, Tensor]:
        """The optimiser's own tensors. Writing to them restores it."""


class AutogradLearner:
    def __init__(self, network: Network, example: Tensor, recipe: Recipe, loss: Loss | None) -> None:
        self.model = model = network.model
        self.network, self.example, self.loss = network, example, loss
        self.norms = [each for each in model.modules() if hasattr(each, "running_mean")]
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not parameters:
            raise UserError("the model has no weights that require their gradient, so there is nothing to train")
        device = parameters[0].device
        self.rate = torch.tensor(float(recipe.learning_rate), device=device)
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

    @cached_property
    def logits(self) -> Logits:
        """The model's logits, read in training mode, in which it may return something else."""
        return Logits(self.network.new_probe(self.example, training=True), checked=False)

    def update(self, x: Tensor, y: Tensor, rate: Scalar, strength: Scalar) -> Scalar:
        self.rate.fill_(rate)
        self.optimizer.zero_grad()
        with ExitStack() as stack:
            for layer in self.norms if len(x) == 1 else ():  # a batch of one has no statistics
                stack.enter_context(evaluation_mode(layer))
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


def learner_for(
    network: Network, batches: Batches, example: Tensor, recipe: Recipe, loss: Loss | None, attacked: bool
) -> Learner:
    """The quickest learner that fits this network, on batches like `example`."""
    structure = network.structure(example)
    if loss is not None or not _trains_plainly(network.model, structure, example):
        return AutogradLearner(network, example, recipe, loss)
    from codim.engines.shallow_update import ArrayLearner, Gradients, shallow_gradients

    gradients: Gradients = shallow_gradients
    if not structure.shallow:
        from codim.engines.stack_update import stack_gradients

        gradients = partial(stack_gradients, structure.dense)
    columns = None if attacked or recipe.weight_decay else used_columns(batches)
    if columns is not None and 2 * len(columns) >= example.shape[1]:  # too few are skipped to repay the copies
        columns = None
    arrays = [array for pair in structure.arrays or () for array in pair]
    adam = (*ADAM_BETAS, ADAM_EPSILON) if recipe.optimizer == "adam" else None
    return ArrayLearner(arrays, gradients, columns, recipe.weight_decay, adam)


def _trains_plainly(model: nn.Module, structure: Structure, example: Tensor) -> bool:
    """Whether the model is only dense layers, with two logits or more and no parameter that needs autograd.

    Parameters that are missing, shared, frozen or hooked need it.
    """
    if not (structure.arrays and structure.modeless) or structure.front or example.ndim != 2:
        return False
    parameters = list(model.parameters())
    owned = [each for linear, _ in structure.dense for each in (linear.weight, linear.bias)]
    if list(map(id, owned)) != list(map(id, parameters)) or len(parameters[-1]) < 2:
        return False
    return all(
        each.requires_grad
        and each.is_contiguous()
        and not has_other_hooks(each.register_hook(lambda _: None))
        and not has_other_hooks(each.register_post_accumulate_grad_hook(lambda _: None))
        for each in parameters
    )
