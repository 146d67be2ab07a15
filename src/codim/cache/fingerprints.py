"""A digest of a live object, such as a user's model or loss, however it came by its numbers."""

import hashlib
import io
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from inspect import isfunction, ismethod, ismodule
from sys import modules
from types import CodeType
from typing import Any

import numpy as np

from codim.cache.watch import is_users

# Their objects run a model, or log or draw for it, and hold nothing that it computes with.
_MACHINERY = (
    *("torch._", "torch.fx.", "torch.utils.", "torch.export.", "numpy.random.", "random.", "logging.", "tqdm."),
    *("_thread.", "threading.", "_abc.", "_io.", "weakref.", "typing.", "concurrent."),
)
_DESCRIPTORS = ("member_descriptor", "getset_descriptor", "_tuplegetter")


def fingerprint(value: Any) -> str | None:
    """Hash weights, trees and attributes, and the values that the user's own functions among them refer to.

    The hash is None if some part, such as a connection or a native library's session, does not show what it holds.
    """
    digest, is_whole = _digest(value)
    return digest if is_whole else None


def visible_fingerprint(value: Any) -> str:
    """Hash an object as `fingerprint` does, skipping the parts that cannot be inspected."""
    return _digest(value)[0]


def _digest(value: Any) -> tuple[str, bool]:
    digest, is_whole, pending = hashlib.sha256(), True, [value]
    seen: dict[int, tuple[int, Any]] = {}  # it keeps each object, so that no other gets its id
    while pending:
        value = pending.pop()
        digest.update(
            getattr(value if isfunction(value) or isinstance(value, type) else type(value), "__qualname__", "").encode()
        )
        if (content := _content(value)) is not None:
            digest.update(b"%d:" % len(content))
            digest.update(content)
        elif id(value) in seen:
            digest.update(b"@%d" % seen[id(value)][0])
        else:
            if type(value) is not tuple:  # whether equal tuples are one object is an accident
                seen[id(value)] = len(seen), value
            try:
                parts = _parts(value)
            except Exception:  # an object that can't be pickled may raise anything
                parts, is_whole = [], False
            digest.update(b"[%d]" % len(parts))
            pending += parts
    return digest.hexdigest(), is_whole


def _content(value: Any) -> bytes | None:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    torch = modules.get("torch")  # if it was never imported, nothing is its own
    is_plain = value is None or isinstance(value, bool | int | float | complex | str | np.generic)
    if is_plain or (torch and isinstance(value, torch.dtype)):
        return repr(value).encode()
    if type(value) in (np.ndarray, np.memmap) and not (value.dtype.hasobject or value.dtype.names):
        return repr((value.shape, value.dtype)).encode() + value.tobytes()
    if not (torch and isinstance(value, torch.Tensor)):
        return None
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        return b""
    dense = (value.dequantize() if value.is_quantized else value.detach().to_dense()).cpu()
    return repr((dense.shape, dense.dtype)).encode() + dense.flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _parts(value: Any) -> list[Any]:
    kind, torch = type(value), modules.get("torch")
    if kind in (list, tuple):
        return list(value)
    if kind in (dict, OrderedDict):  # torch numbers its hooks by how many the process has had
        return [
            part for key, item in value.items() for part in (None if callable(item) and type(key) is int else key, item)
        ]
    if kind in (set, frozenset):
        return sorted(map(visible_fingerprint, value))
    if kind is np.ndarray:  # the padding between a record's fields holds anything
        return [value[name] for name in value.dtype.names] if value.dtype.names else [value.shape, value.tolist()]
    if isinstance(value, type) or ismodule(value):
        return _members(value) if isinstance(value, type) else [value.__name__]
    if isfunction(value):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if ismethod(value) or isinstance(value, staticmethod | classmethod | property):
        return [getattr(value, name, None) for name in ("__func__", "__self__", "fget")]
    if torch and isinstance(value, torch.nn.Module):
        return _network_parts(value)
    if kind.__module__.startswith("sklearn.model_selection") and hasattr(value, "best_estimator_"):
        return [value.best_estimator_]  # the rest holds the times that the search took
    if _is_users(kind.__module__):  # its own way of pickling may leave things out
        items = (
            list(value.items() if isinstance(value, dict) else value) if isinstance(value, dict | list | tuple) else []
        )
        return [kind, object.__getstate__(value), items]
    if _is_machinery(kind) or kind.__name__ in _DESCRIPTORS or (torch and isinstance(value, torch.Generator)):
        return []
    if isinstance(value, np.ufunc):
        return [value.__name__]
    recipe = value.__reduce_ex__(4)
    return (
        [recipe] if isinstance(recipe, str) else [list(each) if isinstance(each, Iterator) else each for each in recipe]
    )


def _network_parts(network: Any) -> list[Any]:
    import torch

    if isinstance(network, torch.jit.ScriptModule):
        with zipfile.ZipFile(io.BytesIO(network.save_to_buffer())) as archive:
            return [archive.read(name) for name in archive.namelist() if not name.endswith(("_id", ".debug_pkl"))]
    if isinstance(network, torch.fx.GraphModule):
        constants = {name: value for name, value in vars(network).items() if isinstance(value, torch.Tensor)}
        held = [*network.named_parameters(recurse=False), *network.named_buffers(recurse=False)]
        return [network.code, constants, held, dict(network.named_children())]
    return [type(network), vars(network)]


def _members(kind: type) -> list[Any]:
    owners = [each for each in kind.__mro__ if _is_users(each.__module__)]
    return [item for each in owners for name, item in vars(each).items() if name[:2] != "__" or name == "__call__"]


def _function_parts(function: Any) -> list[Any]:
    if _is_machinery(function):
        return []
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a cell may be empty
            enclosed.append(cell.cell_contents)
    if not _is_users(function.__globals__.get("__name__")):
        return [function.__module__, enclosed]
    names = _names_in(function.__code__)
    named = [*enclosed, *(function.__globals__[name] for name in names if name in function.__globals__)]
    homes = [vars(each) for each in named if ismodule(each) and _is_users(each.__name__)]
    members = [home[name] for home in homes for name in names if name in home]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, named, members]


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [*code.co_names, *inner]


def _is_machinery(definition: Any) -> bool:
    return f"{definition.__module__}.".startswith(_MACHINERY)


def _is_users(module: str | None) -> bool:
    return module == "__main__" or is_users(getattr(modules.get(module or ""), "__file__", None) or "")
