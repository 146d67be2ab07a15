"""A digest of a live object, such as a user's model or loss, however it came by its numbers."""

import hashlib
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from inspect import getclosurevars, isfunction, ismethod, ismodule
from sys import modules
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from codim.watch import is_users


def fingerprint(value: Any) -> str:
    """It covers layers, weights and attributes, and the values that the user's own functions among them refer to."""
    digest = hashlib.sha256()
    for part in _contents(value, {}):
        digest.update(part)
    return digest.hexdigest()


def _contents(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    yield getattr(value if isfunction(value) else type(value), "__qualname__", "").encode()
    if isinstance(value, bool | int | float | str | bytes | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield repr((value.shape, value.dtype)).encode() + value.tobytes()
    elif isinstance(value, Tensor):
        if not (nn.parameter.is_lazy(value) or value.is_meta):
            dense = (value.dequantize() if value.is_quantized else value.detach().to_dense()).cpu()
            yield repr((dense.shape, dense.dtype)).encode()
            yield dense.flatten().contiguous().view(torch.uint8).numpy().tobytes()
    elif id(value) not in seen:
        seen[id(value)] = value
        for part in _parts(value):
            yield from _contents(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if ismethod(value):
        return [value.__func__, value.__self__]
    if isfunction(value):
        return _referred_to(value) if _is_users(value.__module__) else []
    classes = [each for each in type(value).__mro__ if _is_users(each.__module__)]
    methods = [item for each in classes for name, item in vars(each).items() if name[:2] != "__" or name == "__call__"]
    plain = classes or isinstance(value, nn.Module | SimpleNamespace | Namespace)
    return [getattr(value, "__dict__", None), methods] if plain else []


def _referred_to(function: Any) -> list[Any]:
    code, outer = function.__code__, getclosurevars(function)
    named = [value for _, value in sorted({**outer.nonlocals, **outer.globals}.items())]
    homes = [vars(each) for each in named if ismodule(each) and _is_users(each.__name__)]
    members = [home[name] for home in homes for name in code.co_names if name in home]
    return [code.co_code, code.co_consts, function.__defaults__, function.__kwdefaults__, named, members]


def _is_users(module: str | None) -> bool:
    return module == "__main__" or is_users(getattr(modules.get(module or ""), "__file__", None) or "")
