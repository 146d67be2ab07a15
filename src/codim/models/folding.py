"""A cheaper copy of a network, for evaluation and attacks."""

import copy

from torch import nn
from torch.nn.utils import fuse_linear_bn_eval

from codim.models.classifier import Network


def fuse_batch_norm(network: Network) -> Network:
    """A frozen copy in evaluation mode, with each batch norm merged into the linear layer before it."""
    with network.evaluating():
        frozen = copy.deepcopy(network.model)
    if type(frozen) is nn.Sequential:
        layers: list[nn.Module] = []
        for layer in frozen:
            follows_linear = bool(layers) and type(layers[-1]) is nn.Linear
            if follows_linear and type(layer) is nn.BatchNorm1d and layer.affine and layer.track_running_stats:
                layers[-1] = fuse_linear_bn_eval(layers[-1], layer)  # type: ignore[type-var]
            else:
                # A linear layer's output is not needed again, so ReLU may overwrite it.
                layers.append(nn.ReLU(inplace=True) if follows_linear and type(layer) is nn.ReLU else layer)
        frozen = nn.Sequential(*layers).eval()
    return Network(frozen.requires_grad_(False))
