"""The paper's network for synthetic data (appendix E)."""

from torch import nn


def shallow_network(inputs: int, hidden_units: int = 100, classes: int = 2) -> nn.Sequential:
    """The paper's network, untrained: `inputs` features, one hidden ReLU layer, and a logit for each class."""
    return nn.Sequential(nn.Linear(inputs, hidden_units), nn.ReLU(), nn.Linear(hidden_units, classes))
