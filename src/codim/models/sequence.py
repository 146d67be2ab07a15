"""Tell for sure that a model does nothing but apply standard layers in order, and read their weights."""

from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_CALLING = "__call__", "_call_impl", "forward", "__iter__"
Array = TypeVar("Array", Tensor, np.ndarray)


def plain_layers(model: nn.Module) -> list[nn.Module] | None:
    """The layers that act in evaluation mode, or None if the model has a forward method or hooks of its own."""
    sequential = all(getattr(type(model), name, None) is getattr(nn.Sequential, name) for name in _CALLING)
    layers = list(model._modules.values()) if sequential else [model]
    if nn.modules.module._has_any_global_hook() or any(
        layer is None or _is_altered(layer) for layer in (model, *layers)
    ):
        return None
    return [layer for layer in layers if layer is not None and type(layer) not in (nn.Identity, nn.Dropout)]


def weights_of(layer: nn.Module) -> tuple[NDArray, NDArray] | None:
    """The weight and bias as arrays that share their memory, or None unless they fit each other and NumPy."""
    weight, bias = _as_array(layer.weight), layer.bias
    if weight is None or weight.ndim < 2:
        return None
    offsets = np.zeros(len(weight), weight.dtype) if bias is None else _as_array(bias)
    if offsets is None or (offsets.shape, offsets.dtype) != (weight.shape[:1], weight.dtype):
        return None
    return weight, offsets


def _as_array(values: object) -> NDArray | None:
    if not (isinstance(values, Tensor) and type(values) in (nn.Parameter, Tensor) and values.layout is torch.strided):
        return None
    return values.detach().numpy() if values.is_cpu and values.dtype in (torch.float32, torch.float64) else None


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
