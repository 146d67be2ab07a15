"""Other starting weights for the shallow network."""

import torch
from torch import nn

from codim.models.shallow import shallow_network


@torch.no_grad()
def rescaled_network(inputs: int, hidden_units: int, scale: float, first_column: int = 0) -> nn.Sequential:
    """The usual initial weights, with the first layer's columns from `first_column` on times `scale`.

    Weights on all-zero coordinates take no part in natural training, so zeroing them before it gives the
    same network as zeroing them after.
    """
    model = shallow_network(inputs, hidden_units)
    model.get_parameter("0.weight")[:, first_column:] *= scale
    return model
