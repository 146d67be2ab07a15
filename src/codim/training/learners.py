"""Batches, and one update of the weights from each: by autograd, as a CUDA graph, or in closed form."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from codim.errors import UserError
from codim.models.classifier import Network
from codim.models.outputs import Logits, evaluation_mode
from codim.models.structure import Structure, has_other_hooks
from codim.runtime import Scalar
from codim.training.recipe import ADAM_BETAS, ADAM_EPSILON, Recipe

_WARM_UP_CALLS = 2


class Graphed:
    """A function of tensors, floats and Nones that is captured once per shape of its first argument."""

    def __init__(self, step: Callable[..., Any], device: torch.device) -> None:
        self.step, self.device = step, device
        self.calls: Counter[torch.Size] = Counter()
        self.slots: dict[torch.Size, list[Tensor | None]] = {}
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Any]] = {}
        self.stream = torch.cuda.Stream(device)

    def __call__(self, first: Tensor, *others: Tensor | float | None) -> Any:
        with torch.cuda.device(self.device):  # streams and graphs belong to the current card, and not to the tensors'
            return self._run(first, *others)

    def _run(self, first: Tensor, *others: Tensor | float | None) -> Any:
        shape, arguments = first.shape, (first, *others)
        if shape not in self.slots:
            self.slots[shape] = [
                None if value is None else torch.as_tensor(value, device=first.device).clone() for value in arguments
            ]
        slots = self.slots[shape]
        for slot, value in zip(slots, arguments, strict=True):
            if slot is None or value is None:
                continue
            if isinstance(value, Tensor):
                slot.copy_(value)
            else:
                slot.fill_(value)
        self.calls[shape] += 1
        if self.calls[shape] <= _WARM_UP_CALLS:  # real steps, on a side stream as capturing requires
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(*slots)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if shape not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[shape] = graph, self.step(*slots)
        graph, result = self.graphs[shape]
        graph.replay()
        return result


class Batches(Protocol):
    """A stored training set, or a stream of fresh samples."""

    def __len__(self) -> int:
        """Points in an epoch."""

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch's points and labels, on the model's device. `rng` is the only source of chance."""


class Shuffled:
    """A stored training set, in a new order each epoch."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.from_numpy(rng.permutation(len(self.x))).to(self.x.device)
        for rows in order.split(batch_size):
            yield self.x.index_select(0, rows), self.y.index_select(0, rows)


def used_columns(batches: Batches) -> NDArray | None:
    """The inputs that are not 0 in every point of a stored training set, or None for a stream."""
    return np.flatnonzero(batches.x.numpy().any(0)) if isinstance(batches, Shuffled) else None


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
    from codim.engines.updates import ArrayLearner, Gradients, shallow_gradients

    gradients: Gradients = shallow_gradients
    if not structure.shallow:
        from codim.engines.updates import stack_gradients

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
