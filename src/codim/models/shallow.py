"""The paper's network for synthetic data (appendix E), and how to recognise one."""

from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import nn


def shallow_network(inputs: int, hidden_units: int = 100, classes: int = 2) -> nn.Sequential:
    """One hidden ReLU layer, with PyTorch's default initialisation."""
    return nn.Sequential(nn.Linear(inputs, hidden_units), nn.ReLU(), nn.Linear(hidden_units, classes))


class ShallowWeights(NamedTuple):
    """logits = w2·relu(w1·x + b1) + b2. The arrays share memory with the model's parameters."""

    w1: NDArray  # (hidden, d)
    b1: NDArray  # (hidden,)
    w2: NDArray  # (outputs, hidden)
    b2: NDArray  # (outputs,)


def shallow_weights(model: nn.Module, input_axes: int = 2) -> ShallowWeights | None:
    """The model's weights if it is surely Linear, ReLU, Linear on the CPU in evaluation mode, else None."""
    if type(model).forward is not nn.Sequential.forward or any(map(_is_altered, model.modules())):
        return None
    assert isinstance(model, nn.Sequential)
    layers = [layer for layer in model if type(layer) not in (nn.Identity, nn.Dropout)]
    if layers and type(layers[0]) is nn.Flatten and (layers[0].start_dim, layers[0].end_dim) == (1, -1):
        layers, input_axes = layers[1:], 2
    if input_axes != 2 or [type(layer) for layer in layers] != [nn.Linear, nn.ReLU, nn.Linear]:
        return None
    arrays = []
    for layer in layers[::2]:
        assert isinstance(layer, nn.Linear)
        if not layer.weight.is_cpu or layer.weight.dtype not in (torch.float32, torch.float64):
            return None
        bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
        arrays += [layer.weight.detach().numpy(), bias.detach().numpy()]
    return ShallowWeights(*arrays)


def _is_altered(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    return any(hooks) or "forward" in vars(layer)
