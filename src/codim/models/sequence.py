"""Tell for sure that a model does nothing but apply standard layers in order, and read their weights."""

from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Array = TypeVar("Array", Tensor, np.ndarray)


def plain_layers(model: nn.Module) -> list[nn.Module] | None:
    """The layers that act in evaluation mode, or None if the model has a forward method or hooks of its own."""
    layers = list(model._modules.values()) if type(model).forward is nn.Sequential.forward else [model]
    if any(layer is None or _is_altered(layer) for layer in (model, *layers)):
        return None
    return [layer for layer in layers if layer is not None and type(layer) not in (nn.Identity, nn.Dropout)]


def weights_of(layer: nn.Module) -> tuple[NDArray, NDArray] | None:
    """The weight and bias as arrays that share their memory, or None if NumPy cannot compute with them."""
    weight, bias = layer._parameters.get("weight"), layer._parameters.get("bias")
    if type(weight) is not nn.Parameter or not weight.is_cpu or weight.dtype not in (torch.float32, torch.float64):
        return None
    matrix = weight.detach().numpy()
    return matrix, np.zeros(len(matrix), matrix.dtype) if bias is None else bias.detach().numpy()


def is_flatten(layer: nn.Module) -> bool:
    return type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1)


def with_two_logits(weights: Array) -> Array:
    """The weight or bias of a last layer. One logit z becomes (0, z)."""
    if len(weights) > 1:
        return weights
    return torch.cat([0 * weights, weights]) if isinstance(weights, Tensor) else np.concatenate([0 * weights, weights])


def _is_altered(layer: nn.Module) -> bool:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    return any(hooks) or "forward" in vars(layer)
