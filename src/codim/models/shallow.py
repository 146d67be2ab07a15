"""The paper's network for synthetic data (appendix E), and its deeper and wider relatives."""

from itertools import pairwise

from torch import nn


def shallow_network(inputs: int, hidden_units: int = 100, classes: int = 2) -> nn.Sequential:
    """The paper's network, untrained: `inputs` features, one hidden ReLU layer, and a logit for each class."""
    return nn.Sequential(nn.Linear(inputs, hidden_units), nn.ReLU(), nn.Linear(hidden_units, classes))


ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


def dense_network(
    inputs: int, hidden_layers: int = 1, hidden_units: int = 100, activation: str = "relu", classes: int = 2
) -> nn.Sequential:
    """An untrained dense network from `inputs` features to a logit for each class, initialised as PyTorch does.

    It has `hidden_layers` layers of `hidden_units` units each; with none, it is a linear model. `activation` is "relu",
    "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid" or "tanh".
    """
    if activation not in ACTIVATIONS or hidden_layers < 0:
        given = f"{hidden_layers} and {activation!r}"
        raise ValueError(f"hidden_layers must be at least 0, and activation one of {list(ACTIVATIONS)}; got {given}")
    widths = [inputs, *[hidden_units] * hidden_layers]
    hidden = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], classes))
