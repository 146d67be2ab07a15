"""A digest of a model as it was built, however its function came by the numbers."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from codim.watch import is_users


def fingerprint(model: nn.Module) -> str:
    """Of the model's layers, weights and attributes, and of the arrays in the user's modules that define it."""
    homes = {type(layer).__module__: sys.modules.get(type(layer).__module__) for layer in model.modules()}
    own = [vars(home) for home in homes.values() if is_users(getattr(home, "__file__", None) or "")]
    arrays = [value for names in own for value in names.values() if isinstance(value, Tensor | np.ndarray)]
    digest = hashlib.sha256()
    for part in _contents([model, arrays], {}):
        digest.update(part)
    return digest.hexdigest()


def _contents(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if isinstance(value, bool | int | float | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield repr((value.shape, value.dtype)).encode() + value.tobytes()
    elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and not value.is_meta:
        dense = value.detach().cpu().to_dense().dequantize() if value.is_quantized else value.detach().cpu().to_dense()
        yield (
            repr((dense.shape, dense.dtype)).encode() + dense.flatten().contiguous().view(torch.uint8).numpy().tobytes()
        )
    elif isinstance(value, nn.Module | dict | list | tuple) and id(value) not in seen:
        seen[id(value)] = value
        held = vars(value) if isinstance(value, nn.Module) else value
        for item in held.values() if isinstance(held, dict) else held:
            yield from _contents(item, seen)
