"""The paper's network for synthetic data (appendix E), and how to recognise one."""

from typing import NamedTuple

from numpy.typing import NDArray
from torch import nn

from codim.models.sequence import is_flatten, plain_layers, weights_of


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
    layers = plain_layers(model) or []
    if layers and is_flatten(layers[0]):
        layers, input_axes = layers[1:], 2
    if input_axes != 2 or [type(layer) for layer in layers] != [nn.Linear, nn.ReLU, nn.Linear]:
        return None
    first, last = map(weights_of, layers[::2])
    return ShallowWeights(*first, *last) if first and last else None
