"""Load a user's own model, from a file or from a function that builds it."""

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from codim.errors import UserError
from codim.imports import file_of
from codim.models.estimator_files import LOADERS, checked_model, read_estimator
from codim.models.exports import read_export
from codim.models.extras import explain_failures
from codim.models.formats import MODEL_SUFFIXES, is_model_file
from codim.models.onnx_network import from_onnx
from codim.models.weights import load_weights
from codim.runtime import seeded_torch
from codim.watch import Watch, forget_edited_modules, is_users


def load_model(model: Path | str, weights: Path | str | None = None, device: torch.device | str | None = None) -> Any:
    """Load a classifier from a file, or build it with a function of yours.

    Functions, pickles and .pt2 files run code, as an import does, so load only those that you trust.

    Args:
        model: A model's file, or a function of no arguments, written as `net.py:build` or `package.module:build`.
        weights: A file with a state dict, for the torch module that the function returns. No code in it is run.
        device: The device to move a torch module to.
    """
    if not is_model_file(model):
        loaded = checked_model(_build(str(model)), model)
    elif weights is not None:
        raise UserError(f"weights need a model given as module:function, and {model} holds its own.")
    elif not (path := Path(model).expanduser()).is_file():
        raise UserError(f"there is no file {path}")
    elif path.name.lower().endswith(tuple(LOADERS)):
        loaded = read_estimator(path)
    else:
        with explain_failures(f"loading {path} raised"):
            if path.name.lower().endswith(".pt2"):
                return read_export(path, device)
            loaded = from_onnx(path)
    if weights is not None:
        if not isinstance(loaded, nn.Module):
            raise UserError(f"weights need a torch module, and {model} gave a {type(loaded).__name__}.")
        load_weights(loaded, weights)
    return loaded.to(device) if isinstance(loaded, nn.Module) and device is not None else loaded


def _build(place: str) -> Any:
    folder, _, name = place.rpartition("/")
    module, _, function = name.partition(":")
    if not (module and function):
        raise UserError(
            f"the model {place} is neither module:function nor a file of a kind that codim loads "
            f"({', '.join(MODEL_SUFFIXES)}). A state dict goes in `weights`, beside a function that builds its network."
        )
    if folder or module.endswith(".py"):
        module = module.removesuffix(".py")
        _import_from(Path(folder).expanduser().absolute(), module)
    forget_edited_modules()
    watched = nullcontext() if Watch.active() else Watch().imports()
    with explain_failures(f"calling {name}() raised"), _global_seed(), watched:
        return getattr(importlib.import_module(module), function)()


def _import_from(folder: Path, module: str) -> None:
    if (file := file_of(folder, module)) is None:
        raise UserError(f"there is no module {module} in {folder}")
    sys.path.insert(0, str(folder))
    known = getattr(sys.modules.get(module), "__file__", None)
    if known and Path(known).resolve() != file.resolve():  # Python would hand back the one that it has
        if not is_users(known):
            raise UserError(f"{file} has the name of the module {known}. Rename it.")
        del sys.modules[module]


@contextmanager
def _global_seed() -> Iterator[None]:
    """Seed the global generators, from which networks and estimators draw unless they are given a seed."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    random.seed(0)
    try:
        with seeded_torch(0):
            yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
